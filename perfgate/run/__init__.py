"""Runs models and commands in fresh processes, interleaved. Knows nothing of budgets or git."""
