"""Says where a change comes from. Nothing here decides a verdict."""
