"""The steps that join config, git, running and judging. `perfgate.gate` puts them in order."""
