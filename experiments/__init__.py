"""Studies with their claims, and benchmarks."""
