"""LiteRT, through the C API and the Python Interpreter that its wheel ships."""
