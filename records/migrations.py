"""Converts what earlier releases stored to the current form, in memory, as it is loaded.

`configs/identity.py` describes how a new setting leaves the ids of stored runs unchanged.
"""

from typing import Any

from numpy.typing import NDArray

from frame_ecology.configs.frames import BUILT_IN_FRAME
from frame_ecology.configs.identity import add_missing_defaults
from frame_ecology.configs.scaling import compute_chapter_defaults, compute_chapter_maturity
from frame_ecology.configs.settings import Settings

_FRAME_CLASS_SPELLINGS = ("frame_ecology.Frame", "frame_ecology.frames.frame.Frame")
_BYTECODE_DIGEST_LENGTH = 12


def migrate_info(info: dict[str, Any]) -> dict[str, Any]:
    """Complete the contents of a `run.json`."""
    settings, result = add_missing_defaults(info["settings"]), {"model_version": 1} | info["result"]
    # Version 0.1.0 stored the frame's import path as the user typed it, without normalisation.
    if settings["frames"]["_target_"] in _FRAME_CLASS_SPELLINGS:
        settings["frames"]["_target_"] = BUILT_IN_FRAME
    if info["status"] == "done":  # In version 0.1.0, the winner was always the best frame.
        result.setdefault("winner_frame", result["best_frame"])
        result.setdefault("winner_dim", result["best_dim"])
    # Versions up to 0.2.0 stored no learner name. The judge version identifies roll-out runs whose
    # curriculum is a user's subclass of `Rollouts`.
    has_rollout_judge = str(result["judge_version"]).startswith("vs2-")
    is_rollout = settings["curriculum"]["name"] == "rollouts" or has_rollout_judge
    learner = "rollout" if is_rollout else "one_step"
    return {"learner": learner} | info | {"settings": settings, "result": result}


def migrate_checkpoint(
    arrays: dict[str, NDArray[Any]], state: dict[str, Any], settings: dict[str, Any]
) -> None:
    """Update a checkpoint of 0.1.0, which has no `learned` array and one shared component state."""
    if "notes" not in state:
        return
    frames, notes = settings["frames"], state.pop("notes")
    passes_gate = arrays["averages"][:, 0] < frames["gate"]
    arrays["learned"] = (arrays["age"] > 0) & passes_gate & (frames["rate"] > 0)
    state["parts"] = {}
    if "starts" in notes:
        state["parts"]["curriculum"] = ["dict", [["starts", notes.pop("starts")]]]
        settled = ["settled", state["census"]["settled"]]
        state["parts"]["selection"] = ["dict", [*notes.items(), settled]]


def has_untrained_winner(result: dict[str, Any]) -> bool:
    """Return whether 0.1.0 examined a frame that had not been graded through a whole cycle."""
    return "winner_learned" not in result and result["best_age"] <= 1


def is_source_digest(digest: str) -> bool:
    """Up to 0.2.0, user code was identified by a bytecode digest, which cannot be recomputed."""
    return len(digest) != _BYTECODE_DIGEST_LENGTH


def compute_previous_defaults(settings: Settings, observation_dim: int) -> dict[str, Any]:
    """Return the `auto` values of 0.2.0, which applied the chapter's formulas to every world."""
    defaults: dict[str, Any] = {}
    if settings.curriculum["name"] == "online":
        defaults |= compute_chapter_defaults(settings, observation_dim)
    if settings.selection["name"] != "top":
        defaults["ecology.maturity"] = compute_chapter_maturity(observation_dim)
    return defaults
