"""Analyses of finished runs: loading winners, and discover, audit, gate, compare and evolve."""
