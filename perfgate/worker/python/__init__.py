"""Runs a benchmark that is written in Python."""
