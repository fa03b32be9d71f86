"""From YAML to checked settings, cases and rules. Errors give the file, the line and the fix."""
