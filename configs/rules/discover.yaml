# @package _global_
# Searches for the latent dimension without using the world's true value. See docs/discover.md.
defaults:
  - override /curriculum: replay
  - override /selection: top
  - override /spawner: inheriting
rules: discover
judge:
  _target_: frame_ecology.judge.relative.RelativeJudge
  prediction_weight: 1.0
ecology:
  cap: 16
  founders: true
  neighbours: true
