"""Measures perfgate, and the tools that people would use instead. docs/benchmarks.md has the figures."""
