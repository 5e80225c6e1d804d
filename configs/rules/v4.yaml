# @package _global_
# Enables only cheat 5 of docs/model.md: every observation of an episode is graded.
rules: v4
judge:
  window: all
ecology:
  bar_factor: 1.0
