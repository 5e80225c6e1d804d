# The default values are in the settings models, starting from settings.py.
defaults:
  - frame_ecology_defaults
  - hydra/choices
  - world: knobs20
  - curriculum: online
  - selection: crowded
  - spawner: fresh
  - policy: random
  - rules: chapter
  - _self_

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${out}/.hydra
    subdir: .
