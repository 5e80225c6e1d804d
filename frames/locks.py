"""The lock that guards process-wide state: the compilers and torch's global generator."""

import contextlib
import os
import threading
from collections.abc import Iterator

import torch

PROCESS_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child forked while the lock is held would deadlock.
    os.register_at_fork(
        before=PROCESS_LOCK.acquire,
        after_in_parent=PROCESS_LOCK.release,
        after_in_child=PROCESS_LOCK.release,
    )


@contextlib.contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Lock and seed torch's global generator, and restore its state on exit."""
    with PROCESS_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
