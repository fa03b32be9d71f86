"""Reduces a `Trace` to a `Profile`: runs, self time and statistics by stable key. Knows no file format."""
