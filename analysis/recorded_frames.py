"""Load a run's frames from its record."""

import contextlib
from typing import Any

from frame_ecology.analysis.recorded_run import Source, load_single_run
from frame_ecology.configs.frames import BUILT_IN_FRAME
from frame_ecology.errors import Refused
from frame_ecology.frames import Frame
from frame_ecology.frames.fingerprint import compute_fingerprint, is_same_fingerprint
from frame_ecology.learners import get_learner
from frame_ecology.learners.winner import Winner
from frame_ecology.records.record import CHECKPOINT_FILE, Arrays, Record


def load_frames(source: Source, frame: type[Frame] = Frame) -> dict[int, Winner]:
    """Load a run's final population.

    Args:
        source: A record, a run's directory, or the output directory of a discovery or of one run.
        frame: The run's frame class. Loading never imports code, so a custom class must be passed.

    Returns:
        A `Winner` for each frame, by frame number. Each maps readings [..., O] to latents [..., D].

    Raises:
        Refused: `source` is not exactly one run, it has no checkpoint, or `frame` is not its class.
    """
    return _load_models(load_single_run(source), frame, only_winner=False)


def load_winner(source: Source, frame: type[Frame] = Frame) -> Winner:
    """Load the frame that was evaluated in the exam, or an unfinished run's best frame.

    Args:
        source: A record, a run's directory, or the output directory of a discovery or of one run.
        frame: The run's frame class. Loading never imports code, so a custom class must be passed.

    Returns:
        A `Winner`, which maps readings [..., O] and actions [...] to the next readings [..., O].
        For a run under `rules=rollout`, it is a `RolloutWinner`.

    Raises:
        Refused: `source` is not exactly one run, it has no checkpoint, or `frame` is not its class.
    """
    return _load_models(load_single_run(source), frame, only_winner=True).popitem()[1]


def _load_models(record: Record, frame_class: type[Frame], only_winner: bool) -> dict[int, Winner]:
    frames = record.settings["frames"]
    if record.info["status"] != "done" and not (record.path / CHECKPOINT_FILE).exists():
        raise Refused(
            f"{record.path} has no frames yet (status={record.info['status']}, and no "
            f"{CHECKPOINT_FILE}); rerun the original command to finish the run"
        )
    if frame_class is Frame and frames["_target_"] != BUILT_IN_FRAME:
        fix = "pass that class, as in load_winner(run, MyFrame)"
        raise Refused(f"this run's frames._target_ is {frames['_target_']}; {fix}")
    arrays, state = record.load_checkpoint()
    latent_dims = dict(zip(arrays["number"].tolist(), arrays["knobs"].tolist(), strict=True))
    # Take the winner from the result, since it may have been evicted from the population. An
    # unfinished run has no result, so use its last cycle's best frame.
    if only_winner:
        result, last_cycle = record.result, state["census"]
        number = result.get("winner_frame", last_cycle["best_frame"])
        latent_dims = {number: result.get("winner_dim", last_cycle["best_dim"])}
    learner = get_learner(record.info["learner"])
    spec = learner.load_spec(record, arrays, frame_class)
    modules = {
        number: _build_module(spec, latent_dim, arrays, number)
        for number, latent_dim in latent_dims.items()
    }
    winners = learner.build_winners(record, arrays, modules)
    return {number: winner.eval() for number, winner in winners.items()}


def _build_module(spec: Any, latent_dim: int, arrays: Arrays, number: int) -> Any:
    """Refuses a frame class that does not compute what the stored frame computed."""
    weights, expected = arrays[f"weights.{number}"], arrays.get(f"fingerprint.{number}")
    # A RuntimeError means that the frame class and the checkpoint differ in parameter count.
    with contextlib.suppress(RuntimeError):
        module = spec.build_module(latent_dim, weights)
        if expected is None or is_same_fingerprint(compute_fingerprint(spec, module), expected):
            return module
    cause = f"the outputs of frame_class differ from the recorded outputs of frame {number}"
    raise Refused(f"{cause}; pass the version of frame_class that the run was trained with")
