"""A side's Python packages: reads pins and lock files, installs them, and chooses the interpreter."""
