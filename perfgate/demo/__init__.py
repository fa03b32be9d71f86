"""The gate, shown on a small generated model."""
