"""From samples and rules to a `Result`. Pure functions: no files, git or clocks."""
