"""Samples servers and functions under load."""
