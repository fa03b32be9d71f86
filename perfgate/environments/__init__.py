"""A side's Python packages: reads what it declares, installs what the job lacks, and gives it an environment."""
