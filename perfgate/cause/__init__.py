"""Finds the edits that cause a failure, by running the base with some of the change's edits applied."""
