"""A side's files: its build, its environment variables, its Git LFS content, and hashes of them."""
