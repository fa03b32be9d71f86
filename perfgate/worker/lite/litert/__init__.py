"""LiteRT, through the C API that its wheel ships."""
