# @package _global_
# For systems with controls or hidden state. `discover` chooses these rules when a world needs them.
defaults:
  - override /curriculum: rollouts
  - override /selection: top
  - override /spawner: resizing
rules: rollout
judge:
  _target_: frame_ecology.judge.stretches.StretchJudge
frames:
  gate: 1.0e+9 # Every frame trains on every segment.
ecology:
  cap: 16
  founders: true
  neighbours: true
search:
  replay: 80000
  grace: 1
  cooling: 0.8
  survivors: 2
  leaps: 0
  patience: 3
