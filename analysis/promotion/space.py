"""Parse the search space of `evolve` from overrides in Hydra's sweep syntax."""

__lazy_modules__ = ["frame_ecology.sweeps.factory", "torch"]

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, Override, RangeSweep
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from frame_ecology.analysis.promotion.ledger import Changes, apply_changes
from frame_ecology.configs.components import COMPONENT_GROUPS
from frame_ecology.configs.composing import compose, compose_jobs
from frame_ecology.configs.launch import refuse_launch_settings
from frame_ecology.configs.overrides import build_axes, parse_hydra_override
from frame_ecology.errors import Refused, format_error
from frame_ecology.sweeps.factory import build_run, list_unused_keys

SearchSpace = dict[str, Any]  # Maps each setting key to an Optuna distribution.
SEARCHABLE_SECTIONS = ("frames", "ecology", "judge", "schedule", "search", *COMPONENT_GROUPS)
COMMON_RANGES = (
    "frames.rate=tag(log,interval(0.002,0.1))",
    "judge.prediction_weight=interval(0.3,0.9)",
)
CHAPTER_RANGES = (
    "frames.hidden=tag(log,int(interval(8,48)))",
    "ecology.bar_factor=interval(1.0,2.5)",
    "judge.rent=tag(log,interval(0.002,0.05))",
)
DISCOVER_RANGES = ("frames.hidden=64,128,256", "judge.rent=interval(0.1,0.6)")


def parse_search_overrides(overrides: Sequence[str]) -> tuple[list[str], SearchSpace]:
    """Return the single-valued overrides, and the search space that the others define."""
    start = [text for text in overrides if not parse_hydra_override(text).is_sweep_override()]
    refuse_launch_settings(build_axes(*start))
    ranges = [text for text in overrides if text not in start] or _get_default_ranges(start)
    space = {}
    for override in map(parse_hydra_override, ranges):
        _check_key_is_searchable(override.key_or_group)
        try:
            # Unlike `key_or_group`, `get_key_element` keeps a leading "+".
            space[override.get_key_element()] = _build_distribution(override)
        except (ValueError, TypeError) as error:
            raise Refused(
                f"{override.input_line} is not a valid search range: {format_error(error)}"
            ) from None
    # Validate the settings at each range's bounds; `compose_jobs` raises Refused if invalid.
    compose_jobs(apply_changes(start, point) for point in list_boundary_points(space))
    return start, space


def list_boundary_points(space: SearchSpace) -> list[Changes]:
    """Return points that cover every pair of choices or range endpoints of two keys."""
    boundaries = {
        key: getattr(distribution, "choices", None) or (distribution.low, distribution.high)
        for key, distribution in space.items()
    }
    points: dict[tuple[Any, ...], None] = {}
    for varied_keys in itertools.combinations(boundaries, min(2, len(boundaries))):
        axes = (values if key in varied_keys else values[:1] for key, values in boundaries.items())
        points |= dict.fromkeys(itertools.product(*axes))
    return [dict(zip(boundaries, point, strict=True)) for point in points]


def _get_default_ranges(start: list[str]) -> list[str]:
    """Return the default ranges of the keys that have an effect under the overrides `start`."""
    settings = compose(start)
    cpu_settings = settings.model_copy(update={"backend": "torch"})
    unused_keys = {}
    # Planning raises the same exception later, and reports it to the user.
    with contextlib.suppress(Exception, SystemExit):
        unused_keys = list_unused_keys(build_run(cpu_settings, torch.device("cpu")))
    ranges = COMMON_RANGES + (DISCOVER_RANGES if settings.rules == "discover" else CHAPTER_RANGES)
    return [text for text in ranges if parse_hydra_override(text).key_or_group not in unused_keys]


def _check_key_is_searchable(key: str) -> None:
    if key.partition(".")[0] not in SEARCHABLE_SECTIONS or key.endswith("_target_"):
        raise Refused(
            f"{key} cannot be searched, since the world, the seeds, the exam and the thresholds "
            f"are fixed; search keys under {', '.join(SEARCHABLE_SECTIONS)}"
        )


def _build_distribution(override: Override) -> Any:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep):
        distribution_class = IntDistribution if isinstance(sweep.start, int) else FloatDistribution
        return distribution_class(sweep.start, sweep.end, log="log" in sweep.tags)
    if isinstance(sweep, RangeSweep):
        raise ValueError("range() is not supported; write int(interval(MIN,MAX)), or list values")
    if not isinstance(sweep, ChoiceSweep):
        raise ValueError("glob() is not supported; write interval(MIN,MAX), or list values")
    if any(isinstance(value, list | dict) for value in sweep.list):
        raise ValueError(
            f"the choices {sweep.list} include a list or a dictionary; use numbers or strings"
        )
    return CategoricalDistribution([getattr(value, "text", value) for value in sweep.list])
