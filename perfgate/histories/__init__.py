"""Finds each case's latency over a range of commits: its steps, its creep and their causes."""
