"""The true state dimension of the built-in worlds. Only the evaluation of finished runs uses it."""

from typing import Any


def get_true_dim(world_settings: dict[str, Any]) -> int | None:
    """Return the dimension of the observed state, or None if it is unknown."""
    match world_settings["_target_"].removeprefix("frame_ecology.worlds."):
        case "rover.Rover":
            return 3
        case "turning.Turning" | "folded.Folded":
            return world_settings["knobs"]
        case "knobs.Knobs":
            # The Knobs world has 4 actions, which span at most 4 latent dimensions.
            return min(world_settings["knobs"], 4)
    return None
