"""Hands a result to GitHub Actions: the step summary, annotations, step outputs and one comment."""
