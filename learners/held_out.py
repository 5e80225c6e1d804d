"""Episodes that no frame trains on."""

from frame_ecology.ecology.episodes import Episodes
from frame_ecology.randomness import create_rng
from frame_ecology.types import Stream
from frame_ecology.worlds.validation import validate_stream

VALIDATION_EPISODES = 50


def draw_held_out(episodes: Episodes, purpose: str, count: int) -> Stream:
    """Draw the "exam", "validation" or "winner selection" episodes, scaled for the frames."""
    return episodes.scale_stream(draw_unscaled(episodes, purpose, count))


def draw_unscaled(episodes: Episodes, purpose: str, count: int) -> Stream:
    """Like `draw_held_out`, in the world's own units and with any true states."""
    world = episodes.world
    draw = world.exam if purpose == "exam" else world.stream
    stream = validate_stream(draw(count, create_rng(episodes.seed, purpose)), world)
    rows = slice(None) if stream.held_out is None else stream.held_out
    return Stream(
        readings=stream.readings[rows],
        actions=stream.actions[rows].to(world.device),
        positions=stream.positions[rows].to(world.device),
        states=None if stream.states is None else stream.states[rows],
    )
