"""What a model is fed: the user's values where there are any, and else defaults that make it do its real work."""
