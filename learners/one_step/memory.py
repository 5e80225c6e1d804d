"""The memory that one-step training needs."""

from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.construction import import_class
from frame_ecology.ecology.curricula import Replay
from frame_ecology.frames.optimizers import MOMENT_COUNTS
from frame_ecology.learners.memory import (
    FLOAT_BYTES,
    ROW_INDEX_BYTES,
    Allocation,
    get_episode_length,
    get_max_population,
    get_typical_latent_dim,
)
from frame_ecology.learners.one_step.winner_selection import EPISODE_COUNT, MAX_GRADED_OBSERVATIONS
from frame_ecology.worlds import World

MAX_CACHED_LAYOUTS = 64


def list_allocations(settings: Settings, world: World, parameter_count: int) -> list[Allocation]:
    replays = issubclass(import_class(settings, "curriculum"), Replay)
    weights = _list_weight_allocations(settings, world, parameter_count)
    return weights + _list_batch_allocations(settings, world, replays)


def _list_weight_allocations(
    settings: Settings, world: World, parameter_count: int
) -> list[Allocation]:
    frame_count = get_max_population(settings)
    buffer_count = 1 + MOMENT_COUNTS[settings.frames.optimizer]
    frame_bytes = parameter_count * buffer_count * FLOAT_BYTES
    # Each latent dimension has its own index arrays and initial standard deviations.
    layout_count = min(
        MAX_CACHED_LAYOUTS, 3 + settings.cycles, 2 * get_typical_latent_dim(settings, world)
    )
    layout_bytes = parameter_count * (12 + 20 * buffer_count)
    keys = "frames.hidden, frames.depth or ecology.cap"
    return [
        # The weights and optimizer state; the factor 1.5 covers the kernels' padding.
        Allocation(frame_count * 1.5 * frame_bytes, keys),
        # The temporary copies of the weights that saving a checkpoint needs.
        Allocation(frame_count * 3 * frame_bytes, keys, is_per_run=False),
        Allocation(layout_count * layout_bytes, "frames.hidden or frames.depth", is_per_run=False),
    ]


def _list_batch_allocations(settings: Settings, world: World, replays: bool) -> list[Allocation]:
    schedule, search, length = (
        settings.schedule,
        settings.search,
        get_episode_length(settings, world),
    )
    frame_count, window = get_max_population(settings), settings.judge.window
    if replays:
        keys = "search.readings, search.memory or search.replay"
        new_rows = search.readings + length
        batch_rows = new_rows + 2 * search.replay
        buffer_batches = min(search.memory, search.warm_up + search.grace + settings.cycles)
        stored_rows = 2 * buffer_batches * new_rows + 3 * batch_rows
    else:
        keys = "world.length, schedule.episodes or schedule.warm_up"
        # Only a few frames exist during the warm-up.
        warm_up_share = 1 if settings.ecology.founders else min(1, 10 / frame_count)
        new_rows = batch_rows = length * max(
            schedule.episodes, int(warm_up_share * schedule.warm_up)
        )
        stored_rows = 2 * length * max(schedule.episodes, schedule.warm_up)
    graded_rows = new_rows if window == "all" else new_rows * min(1, window / length)
    if settings.policy["name"] != "random" and graded_rows == new_rows:
        stored_rows *= 2  # The policy's episodes are added to the random ones.
    # Each graded row has 3 floats per sensor (reconstruction, prediction and residual), and 8
    # floats for its errors.
    graded_row_bytes = (3 * world.sensors + 8) * FLOAT_BYTES
    # The second term is the memory for the `mapped` flags of every row in the batch.
    output_bytes = graded_rows * graded_row_bytes + 2 * batch_rows
    # Selecting the winner grades every frame once more, in a batch that may be larger.
    episode_rows = length if window == "all" else min(window, length)
    selection_rows = min(MAX_GRADED_OBSERVATIONS, EPISODE_COUNT * episode_rows)
    selection_bytes = frame_count * max(0, selection_rows - graded_rows) * graded_row_bytes
    return [
        Allocation(stored_rows * (world.sensors * FLOAT_BYTES + ROW_INDEX_BYTES), keys),
        Allocation(frame_count * output_bytes, f"ecology.cap, judge.window, {keys}"),
        Allocation(selection_bytes, "ecology.cap or world.sensors", is_per_run=False),
    ]
