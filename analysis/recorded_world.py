"""Rebuild a run's world and its exam from its record."""

import math

import torch

from frame_ecology.analysis.recorded_run import Source, load_single_run
from frame_ecology.configs.settings import Settings
from frame_ecology.configs.validation import validate_section
from frame_ecology.configs.worlds import get_user_code_path
from frame_ecology.ecology.construction import build_world, import_world_class
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.errors import Refused
from frame_ecology.learners import get_learner
from frame_ecology.records.record import Record
from frame_ecology.sweeps.evaluation import restore_episodes
from frame_ecology.sweeps.torch_settings import use_deterministic_settings
from frame_ecology.types import Stream
from frame_ecology.worlds import World
from frame_ecology.worlds.changes import split_world_settings
from frame_ecology.worlds.logs import dataframe_store

Trusted = type[World] | str | None


def load_world(source: Source, trust: Trusted = None, device: torch.device | None = None) -> World:
    """Rebuild a run's world, in its state at the end of the run.

    Args:
        source: A record, a run's directory, or the output directory of a discovery or of one run.
        trust: For a custom world, its class or its dotted path. No other code is imported.
        device: The device of the world's tensors; the CPU by default.

    Returns:
        The world, with any scheduled changes applied.

    Raises:
        Refused: `source` is not exactly one run, a custom world is not passed as `trust`, or the
            world's data or behaviour have changed since the run.
    """
    record = load_single_run(source)
    world = _build_world(record, trust, device)
    if record.info["status"] == "done" and get_user_code_path(record.settings["world"]):
        _build_checked_exam(record, world)
    return world


def load_exam(source: Source, trust: Trusted = None) -> Stream:
    """Rebuild the episodes of a finished run's exam.

    Args:
        source: A record, a run's directory, or the output directory of a discovery or of one run.
        trust: For a custom world, its class or its dotted path. No other code is imported.

    Returns:
        A `Stream` of `readings` [T, O] in the world's own units, `actions` [T] and `positions` [T],
        and for a simulated world the true `states` [T, S].

    Raises:
        Refused: As for `load_world`, or the run is not finished.
    """
    record = load_single_run(source)
    if (status := record.info["status"]) != "done":
        raise Refused(
            f"{record.path} has status {status!r}, so the run has no exam; rerun the original "
            "command to finish the run"
        )
    return _build_checked_exam(record, _build_world(record, trust))


def _build_world(record: Record, trust: Trusted, device: torch.device | None = None) -> World:
    world_settings, seed = record.settings["world"], record.settings["seed"]
    world_class = trust if isinstance(trust, type) else None
    code_path = get_user_code_path(world_settings)
    if code_path and not world_class and code_path != trust:
        raise Refused(
            f"this run's world is the custom code {code_path}; to import that code, add --trust "
            f"{code_path}, or in Python pass the world's class or trust={code_path!r}"
        )
    dataframe_store.register_copies(world_settings, record.path.parent.parent)
    world_class = world_class or import_world_class(world_settings)
    with use_deterministic_settings():
        world = build_world(world_settings, seed, device or torch.device("cpu"), world_class)
        if world.data_digest != record.info["sources"].get("world.data"):
            raise Refused(
                f"the world's data file has changed since {record.path} was trained, or is now "
                "parsed differently; restore the file, or train again"
            )
        _, changes = split_world_settings(world_class, world_settings)
        return restore_episodes(Episodes(world, seed, changes), record).world


def _build_checked_exam(record: Record, world: World) -> Stream:
    learner = get_learner(record.info["learner"])
    settings = validate_section(Settings, record.settings)
    with use_deterministic_settings():
        episodes = learner.prepare_data(settings, Episodes(world, settings.seed))
        stream = learner.draw_exam(episodes)
        check_same_exam(record, learner.compute_persistence_error(episodes, stream))
    return stream


def check_same_exam(record: Record, persistence_error: float) -> None:
    """`persistence_error` depends only on the world, up to rounding on other processors."""
    expected = record.result["persistence_error"]
    if not math.isclose(persistence_error, expected, rel_tol=5e-3):
        raise Refused(
            f"the world no longer reproduces the exam of {record.path} (persistence_error is "
            f"{persistence_error:.4g}, and was {expected:.4g}); restore the world's code or data"
        )
