# These are not in config.yaml, because overrides there take precedence over a user's experiment file.
defaults:
  - override launcher: fused
  - override sweeper: grid
  - override job_logging: none
  - override hydra_logging: none
