"""Renderers. Each is a function of a result alone, and knows nothing of how it was measured."""
