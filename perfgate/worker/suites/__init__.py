"""Runs the benchmarks that a project already has: those of pytest and of asv, and whole programs."""
