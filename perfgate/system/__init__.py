"""The machine and its processes and files. Knows nothing of benchmarks."""
