"""The terms in which learners estimate their memory."""

from typing import NamedTuple

from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.dataset_profile import CANDIDATE_DIMS
from frame_ecology.worlds import World

FLOAT_BYTES = 4
ROW_INDEX_BYTES = 48  # the bytes per observation for its action, position, masks and learning rate
DEFAULT_EPISODE_LENGTH = 40  # the episode length assumed for a world without a `length` attribute


class Allocation(NamedTuple):
    """One term of the estimate."""

    byte_count: float
    keys: str  # the names of the settings that increase `byte_count`, for the error message
    is_per_run: bool = True  # False for temporary buffers, and for caches that runs share.


def get_typical_latent_dim(settings: Settings, world: World) -> int:
    return min(world.sensors, CANDIDATE_DIMS[-1]) // 2 + 4


def get_max_population(settings: Settings) -> int:
    """A frame is spawned each cycle, and one is added for each observation that none maps."""
    cap = settings.ecology.cap or 1000
    if settings.frames.gate < 1 or settings.ecology.neighbours:
        return cap
    return min(cap, 50 + settings.cycles)


def get_episode_length(settings: Settings, world: World) -> int:
    return getattr(world, "length", None) or settings.world.get("length", DEFAULT_EPISODE_LENGTH)
