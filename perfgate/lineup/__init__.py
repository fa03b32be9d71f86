"""Decides what each case is compared with: another commit, its stored timings, or nothing."""
