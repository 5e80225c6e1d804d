# @package _global_
# The chapter's third experiment, and the README's figure: three bar factors under the fair judge.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      ecology.bar_factor: 1,1.5,2
      seed: range(1,9)
