"""Evaluate settings across seeds: the `gate`, `compare` and `evolve` commands."""
