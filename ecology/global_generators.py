"""Makes a user's component repeatable if it draws from a global random generator."""

import contextlib
import itertools
import random
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import torch

from frame_ecology.configs.components import BUILT_IN_COMPONENTS, COMPONENT_GROUPS
from frame_ecology.configs.settings import BUILT_IN_JUDGES, Settings
from frame_ecology.frames.locks import PROCESS_LOCK
from frame_ecology.randomness import create_rng


def has_user_components(settings: Settings) -> bool:
    """Return whether the run calls user code other than a world or a frame."""
    targets = {getattr(settings, group)["_target_"] for group in COMPONENT_GROUPS}
    built_in = targets <= BUILT_IN_COMPONENTS.keys() and settings.judge.target in BUILT_IN_JUDGES
    return not built_in or "." in settings.ecology.proposal or bool(settings.metrics)


@contextlib.contextmanager
def seed_global_generators(settings: Settings, purpose: str, cycle: int = 0) -> Iterator[None]:
    """Seed the generators of `random`, NumPy and torch, and keep other runs from using them."""
    if not has_user_components(settings):
        yield
        return
    derived_seed = int(create_rng(settings.seed, f"global {purpose}", cycle).integers(2**32))
    with PROCESS_LOCK:
        random.seed(derived_seed)
        np.random.seed(derived_seed)
        torch.default_generator.manual_seed(derived_seed)
        yield


def seed_each_stage(
    stages: Generator[Any, Any], settings: Settings, cycle: int
) -> Generator[Any, Any]:
    """Forward `stages`, seeding the global generators each time that it resumes."""
    reply = None
    for stage_index in itertools.count():
        with seed_global_generators(settings, f"stage {stage_index}", cycle):
            try:
                request = stages.send(reply)
            except StopIteration:
                return
        reply = yield request


@contextlib.contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restore the caller's generator states on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    torch_state = torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)
