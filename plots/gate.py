"""The gate's figure: each seed's latent dimension, and the verdict's quadrant."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLACK, BLUE, GREY, ORANGE, RED
from frame_ecology.stats import agreement
from frame_ecology.stats.quadrants import TRUE_DIM_TOLERANCE, Assessment

MARGIN = 0.3  # Padding in y-axis units, so that a marker on the shaded band's edge lies inside it.


def draw_gate(assessment: Assessment) -> Figure:
    result_figure, (left, right) = spreads.row(2, 3.8)
    _draw_latent_dims(left, assessment)
    result_figure.legend(loc="outside lower center", ncols=5)
    draw_quadrants(right)
    (x, *x_interval), (y, *y_interval) = assessment.convergence, assessment.correctness
    right.plot(x_interval, [y, y], [x, x], y_interval, color=BLACK, linewidth=0.9)
    right.plot(x, y, "o", color=BLACK)
    right.set_title(f"{assessment.verdict}, with 95% intervals")
    return result_figure


def _draw_latent_dims(axes: Axes, assessment: Assessment) -> None:
    if assessment.true_size:
        half_width = TRUE_DIM_TOLERANCE + MARGIN
        low, high = assessment.true_size - half_width, assessment.true_size + half_width
        axes.axhspan(low, high, color=GREY, alpha=0.2, linewidth=0)
        axes.set_title(f"shaded: {assessment.standard}")
    else:
        axes.set_title(f"correct: {assessment.standard}")
    axes.axhline(
        assessment.common_size, color=BLACK, linestyle=":", linewidth=0.9, label="common size"
    )

    correct, learned = np.array(assessment.correct), np.array(assessment.learned)
    for mask, marker, colour, label in (
        (correct, "o", BLUE, "correct"),
        (learned & ~correct, "x", RED, "not correct"),
        (~learned, "v", ORANGE, "has not learned"),
    ):
        if mask.any():
            seeds, latent_dims = np.array(assessment.seeds)[mask], np.array(assessment.sizes)[mask]
            axes.scatter(seeds, latent_dims, c=colour, marker=marker, label=label)
    axes.set(xlabel="seed", ylabel="knobs of the winner", ylim=(0, None))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(6, integer=True))


def draw_quadrants(axes: Axes) -> None:
    for draw_line in axes.axvline, axes.axhline:
        draw_line(agreement.QUORUM, color=GREY, linewidth=0.8)
    axes.set(xlabel="convergence", ylabel="correctness", xlim=(-0.03, 1.2), ylim=(-0.22, 1.15))
    axes.text(0, 1.12, "diverse", va="top")
    axes.text(1.19, 1.12, "solved", va="top", ha="right")
    axes.text(0, -0.2, "confused", va="bottom")
    axes.text(1.19, -0.2, "confidently\nwrong", va="bottom", ha="right")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_ticks([0, 0.2, 0.4, 0.6, 0.8, 1])
        axis.set_major_formatter(PercentFormatter(1))
