"""From a repository and a case to something that can be run: builds, environments, hashes and the line-up."""
