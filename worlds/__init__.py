"""Worlds generate batches of episodes on the run's device."""

# Imported lazily, so that reading a log does not import torch.
__lazy_modules__ = ["frame_ecology.worlds.world"]

from frame_ecology.worlds.world import Simulated, World

__all__ = ["Simulated", "World"]
