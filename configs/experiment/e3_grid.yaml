# @package _global_
# The sweep of e3.yaml, crossed with three values of judge.window.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ecology.bar_factor: 1,1.5,2
      judge.window: 2,5,all
      seed: range(1,9)
