"""One use case a module. Each returns a value, and leaves printing to the command line."""
