"""The default matplotlib style. A user's own rcParams take precedence."""

import contextlib
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl

# The Okabe-Ito palette, which is safe for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK, GREY = COLOURS
RC_PARAMS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "figure.labelsize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={[colour[1:] for colour in COLOURS]})",
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # TrueType, since journals reject Type 3 fonts.
    "text.parse_math": False,  # Draw a $ in a user's text literally.
}


@contextlib.contextmanager
def apply_style() -> Iterator[None]:
    """Apply each entry of `RC_PARAMS` that the user has left at matplotlib's default."""
    with mpl.rc_context(
        {key: value for key, value in RC_PARAMS.items() if is_default_rc_param(key)}
    ):
        yield


def is_default_rc_param(key: Any) -> bool:
    return bool(mpl.rcParams[key] == mpl.rcParamsDefault[key])


def get_palette(count: int) -> list[Any]:
    """Return `count` distinct colours: the user's cycle or `COLOURS`, or viridis if too few."""
    user_colours = mpl.rcParams["axes.prop_cycle"].by_key().get("color", [])
    colours = COLOURS if is_default_rc_param("axes.prop_cycle") else user_colours
    if count <= len(colours):
        return list(colours[:count])
    return [tuple(colour) for colour in mpl.colormaps["viridis"].resampled(count)(range(count))]
