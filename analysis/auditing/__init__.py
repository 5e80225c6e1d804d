"""Measure how well a best-of-K planner performs with a run's winner as its model."""
