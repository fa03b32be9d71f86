"""Finds and checks out the base, and reads and writes stored baselines. Does no statistics."""
