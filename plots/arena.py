"""An animation of the rover's range readings and a frame's one-step predictions of them."""

import io
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle
from numpy.typing import NDArray
from PIL import Image

from frame_ecology.plots.saving import SIGNATURE
from frame_ecology.plots.style import BLACK, BLUE, GREY, RED, apply_style

FRAME_DURATION_MS = 250


class RoverRollout(NamedTuple):
    """T steps of a rover with B range finders."""

    obstacles: NDArray[np.float32]  # One row of (x, y, radius) per obstacle.
    radius: float
    # The B beam angles in radians, anticlockwise from the rover's heading.
    beams: NDArray[np.float64]
    poses: NDArray[np.float32]  # One row of (x, y, heading) per time step.
    true_ranges: NDArray[np.float32]  # Shape [time steps, beams].
    predicted_ranges: NDArray[np.float32]  # Shape [time steps, beams].
    captions: list[str]
    # The minimum x coordinate of the region where jitter applies.
    jitter_threshold: float | None = None


def render_gif(rollout: RoverRollout, title: str) -> bytes:
    with apply_style():
        figure = Figure((6.4, 3.6), dpi=100)
        canvas = FigureCanvasAgg(figure)
        arena, chart = figure.subplots(1, 2)
        arena.add_patch(Rectangle((-1, -1), 2, 2, fill=False, linewidth=1.5))
        for x, y, radius in rollout.obstacles:
            arena.add_patch(Circle((x, y), radius, color=GREY))
        arena.set(xlim=(-1.08, 1.08), ylim=(-1.08, 1.08), aspect="equal")
        # A blank title reserves layout space for the one-line or two-line captions.
        arena.set_title(" \n " if "\n" in rollout.captions[0] else " ")
        if (threshold := rollout.jitter_threshold) is not None:
            arena.add_patch(
                Rectangle((threshold, -1), 1 - threshold, 2, color=GREY, alpha=0.2, zorder=0)
            )
            arena.text((threshold + 1) / 2, -1.03, "jitter", ha="center", va="top")
        arena.set_axis_off()
        rover = Circle((0, 0), rollout.radius, color=BLACK)
        (rays,) = arena.plot([], [], color=BLUE, linewidth=1.2)
        (predicted_points,) = arena.plot([], [], "X", color=RED)
        # Negate the positions, so that the rover's leftmost beam is drawn as the leftmost bar.
        bar_positions = -np.arange(len(rollout.beams))
        bars = chart.bar(bar_positions, 0, color=BLUE)
        (crosses,) = chart.plot([], [], "X", color=RED, markersize=9, markeredgecolor="white")
        chart.set_xticks(bar_positions, [f"{angle:.0f}°" for angle in np.degrees(rollout.beams)])
        chart.set(ylim=(-0.1, 1.3), xlabel="range finder, left to right", ylabel="range")
        figure.legend(
            [bars, crosses],
            ["true reading", "predicted a step before"],
            loc="outside lower center",
            ncols=2,
        )
        figure.suptitle(title)

        animated_artists = [
            rays,
            arena.add_patch(rover),
            predicted_points,
            *bars,
            crosses,
            arena.title,
        ]
        for artist in animated_artists:
            artist.set_animated(True)
        canvas.draw()
        background = canvas.copy_from_bbox(figure.bbox)
        images = []
        steps = zip(
            rollout.poses,
            rollout.true_ranges,
            rollout.predicted_ranges,
            rollout.captions,
            strict=True,
        )
        for (x, y, heading), true, predicted, caption in steps:
            position, directions = x + 1j * y, np.exp(1j * (heading + rollout.beams))
            path = position + np.outer(true * directions, [0, 1]).ravel()
            predicted_ends = position + predicted * directions
            rover.set_center((x, y))
            rays.set_data(path.real, path.imag)
            predicted_points.set_data(predicted_ends.real, predicted_ends.imag)
            crosses.set_data(bar_positions, predicted)
            for bar, height in zip(bars, true, strict=True):
                bar.set_height(height)
            arena.title.set_text(caption)
            canvas.restore_region(background)
            for artist in animated_artists:
                figure.draw_artist(artist)
            images.append(Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"))
    return _encode_gif(images)


def _encode_gif(images: list[Image.Image]) -> bytes:
    # Pillow's default quantisation, median cut, takes longer than rendering.
    first, *rest = (image.quantize(method=Image.Quantize.FASTOCTREE) for image in images)
    content = io.BytesIO()
    first.save(
        content,
        "GIF",
        save_all=True,
        append_images=rest,
        duration=FRAME_DURATION_MS,
        loop=0,
        comment=SIGNATURE,
    )
    return content.getvalue()
