"""The memory that training on roll-outs needs."""

from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.dataset_profile import HORIZONS, MAX_TRAINING_SEGMENTS, MAX_WINDOW_DIM
from frame_ecology.ecology.rollouts import ROWS_PER_SEGMENT
from frame_ecology.learners.memory import (
    FLOAT_BYTES,
    ROW_INDEX_BYTES,
    Allocation,
    get_max_population,
    get_typical_latent_dim,
)
from frame_ecology.worlds import World
from frame_ecology.worlds.log import Log


def list_allocations(settings: Settings, world: World, parameter_count: int) -> list[Allocation]:
    search, frame_count = settings.search, get_max_population(settings)
    if isinstance(world, Log):
        row_count, keys = len(world.log.readings), "the log's number of rows or columns"
    else:
        row_count = (search.warm_up + 1) * search.readings
        keys = "search.readings or search.warm_up"
    input_dim = world.controls + world.actions
    row_bytes = (10 * world.sensors + 8 * input_dim) * FLOAT_BYTES + 3 * ROW_INDEX_BYTES
    window_dim = max(MAX_WINDOW_DIM, world.sensors + world.controls)
    whitening_bytes = (
        6 * window_dim * (min(row_count, MAX_TRAINING_SEGMENTS) + window_dim) * FLOAT_BYTES
    )

    segment_count = min(row_count, search.readings // ROWS_PER_SEGMENT)
    output_floats = 5 * frame_count * (1 + len(HORIZONS)) * world.sensors
    latent_dim = get_typical_latent_dim(settings, world)
    path_floats = 2 * HORIZONS[-1] * (latent_dim + input_dim + 2)
    hidden_floats = 2 * (1 + len(HORIZONS)) * settings.frames.hidden
    grading_bytes = segment_count * (output_floats + path_floats + hidden_floats) * FLOAT_BYTES

    # The SOAP optimizer keeps two square matrices per axis of each weight matrix, for one frame at
    # a time.
    soap_floats = 16 * settings.frames.depth * settings.frames.hidden**2
    weight_bytes = ((3 * frame_count + 16) * parameter_count + soap_floats) * FLOAT_BYTES
    return [
        Allocation(row_count * row_bytes, keys),
        Allocation(whitening_bytes, keys, is_per_run=False),
        Allocation(grading_bytes, "search.readings or ecology.cap"),
        Allocation(weight_bytes, "frames.hidden, frames.depth or ecology.cap"),
    ]
