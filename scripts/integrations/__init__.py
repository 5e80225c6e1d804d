"""Integrations with Hydra, wandb and Slurm."""
