"""Floats in, intervals out. Imports nothing else of perfgate."""
