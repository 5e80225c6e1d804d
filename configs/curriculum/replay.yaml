# @package _global_
defaults:
  - _replay@curriculum
  - _self_
frames:
  gate: 1.0e+9 # Every frame trains on every observation.
judge:
  window: all # Frames are frozen during grading, so they cannot adapt to the graded episode.
