"""Plan, schedule, checkpoint and resume the runs of a sweep."""
