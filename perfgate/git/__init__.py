"""The repository, the base commit and the files of any commit. Knows nothing of benchmarks."""
