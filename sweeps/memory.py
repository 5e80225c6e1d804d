"""Estimate a run's peak memory from its settings, and refuse a run that exceeds the limit."""

from frame_ecology.configs.frames import BUILT_IN_FRAME
from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.construction import import_class
from frame_ecology.ecology.run import Run
from frame_ecology.errors import Refused
from frame_ecology.judge import exam
from frame_ecology.learners import get_learner
from frame_ecology.learners.memory import (
    FLOAT_BYTES,
    ROW_INDEX_BYTES,
    Allocation,
    get_episode_length,
    get_typical_latent_dim,
)
from frame_ecology.worlds import World

MAX_MEMORY_BYTES = 64 * 2**30
CYCLE_ROW_BYTES = 600  # the memory for one cycle's rows of cycles.csv and frames.csv during a save


def check_memory(settings: Settings, world: World, parameter_count: int | None = None) -> int:
    """Return the bytes that a run holds between cycles. Builds no frame and draws no episode.

    Args:
        settings: The run's settings, with every `auto` resolved.
        world: The run's world.
        parameter_count: The parameters of a typical frame, if its class is not the built-in one.

    Raises:
        Refused: If the estimated peak exceeds `MAX_MEMORY_BYTES`.
    """
    allocations = list_allocations(settings, world, parameter_count)
    peak_bytes = sum(allocation.byte_count for allocation in allocations)
    if peak_bytes > MAX_MEMORY_BYTES:
        raise Refused(
            f"one run could need {peak_bytes / 2**30:,.0f} GB of memory, and the limit is "
            f"{MAX_MEMORY_BYTES >> 30} GB; lower {max(allocations).keys}"
        )
    return int(sum(allocation.byte_count for allocation in allocations if allocation.is_per_run))


def estimate_run_memory(run: Run) -> int:
    """Call `check_memory` for an assembled run, counting the parameters of a user's frame class."""
    settings, world = run.settings, run.episodes.world
    if settings.frames.target == BUILT_IN_FRAME:
        return check_memory(settings, world)
    frame = run.backend.spec.build_frame(get_typical_latent_dim(settings, world))
    return check_memory(settings, world, frame.flatten_weights().size)


def list_allocations(
    settings: Settings, world: World, parameter_count: int | None = None
) -> list[Allocation]:
    """List the terms of the peak. Constant factors count the copies that exist at one time."""
    parameter_count = parameter_count or _count_default_parameters(settings, world)
    learner = get_learner(import_class(settings, "curriculum").learner)
    training = learner.list_allocations(settings, world, parameter_count)
    records = Allocation(settings.cycles * CYCLE_ROW_BYTES, "cycles", is_per_run=False)
    return [*training, *_list_episode_allocations(settings, world), records]


def _list_episode_allocations(settings: Settings, world: World) -> list[Allocation]:
    """List the memory for drawing episodes, for a policy's predictions and for the exam."""
    length, hidden_dim = get_episode_length(settings, world), settings.frames.hidden
    row_bytes = world.sensors * FLOAT_BYTES + ROW_INDEX_BYTES
    drawn_rows = length * max(world.block, exam.EPISODE_COUNT, settings.policy.get("batch", 0))
    # Each sensor needs 3 floats (signal, noise and their sum), in addition to the simulator's
    # intermediate values.
    drawing_floats = 3 * world.sensors + _count_simulator_floats(settings)
    exam_floats = 6 * world.sensors + 2 * hidden_dim
    allocations = [
        Allocation(world.block * length * row_bytes, "world.length or world.sensors"),
        Allocation(
            drawn_rows * (max(drawing_floats, exam_floats) * FLOAT_BYTES + ROW_INDEX_BYTES),
            "world.length, world.sensors or frames.hidden",
            is_per_run=False,
        ),
    ]
    # A Gymnasium world buffers whole episodes of up to `world.steps` observations.
    if "steps" in settings.world and "id" in settings.world:
        episode_bytes = 4 * settings.world["steps"] * row_bytes
        allocations.append(Allocation(episode_bytes, "world.steps", is_per_run=False))
    if settings.policy["name"] != "random":
        policy = settings.policy
        floats = 3 * policy.get("frames", 1) * world.sensors + 2 * policy.get("memory", 0)
        byte_count = policy.get("batch", 1) * world.actions * (floats + hidden_dim) * FLOAT_BYTES
        allocations.append(Allocation(byte_count, "policy.batch", is_per_run=False))
    return allocations


def _count_simulator_floats(settings: Settings) -> int:
    """Return the intermediate values for each observation of a built-in simulated world."""
    if not settings.world["_target_"].startswith("frame_ecology."):
        return 0
    state_floats = settings.world.get("knobs", 0) * (3 + settings.world.get("objects", 0))
    return state_floats + 25 * settings.world.get("obstacles", 0)


def _count_default_parameters(settings: Settings, world: World) -> int:
    """Return the parameter count of a typical built-in `Frame`."""
    hidden_dim, latent_dim = settings.frames.hidden, get_typical_latent_dim(settings, world)

    def count_network(input_dim: int, output_dim: int) -> int:
        inner_count = (settings.frames.depth - 1) * (hidden_dim + 1) * hidden_dim
        return (input_dim + 1) * hidden_dim + inner_count + (hidden_dim + 1) * output_dim

    return (
        count_network(world.sensors, latent_dim)
        + count_network(latent_dim, world.sensors)
        + world.actions * count_network(latent_dim, latent_dim)
    )
