"""Confidence intervals, significance tests and agreement, as pure functions of arrays."""
