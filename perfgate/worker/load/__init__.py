"""Starts servers, and sends many requests at once."""
