"""A performance regression gate for ML models."""
