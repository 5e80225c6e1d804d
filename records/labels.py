"""Labels for keys, columns and values in figures and tables."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from frame_ecology.configs.settings import Settings

DISPLAY_NAMES = {
    "ecology.bar_factor": "f",
    "judge.window": "K",
    "frames.hidden": "hidden units",
    "frames.rate": "learning rate",
    "world.knobs": "true size",
    "population": "frames alive",
    "peak_population": "most frames alive",
    "mature": "mature frames",
    "born": "frames born",
    "dead": "frames evicted",
    "best_dim": "best size",
    "best_age": "age of the best frame",
    "best_frame": "number of the best frame",
    "winner_dim": "winner size",
    "frame_steps": "frame-steps",
    "mean_error": "error of the mean reading",
}
MAX_LABEL_LENGTH = 32


def get_display_name(key: str) -> str:
    """Return the display name of a setting's key or of a column."""
    if key in DISPLAY_NAMES:
        return DISPLAY_NAMES[key]
    section, _, name = key.partition(".")
    if section in ("ecology", "schedule") or key == "judge.rent":
        key = name
    elif section in (*Settings.model_fields, "source"):
        # Replace dots only in the keys of settings, so that a metric's name keeps its dots.
        key = key.replace("_target_", "class").replace(".", " ")
    return key.replace("_", " ").strip()


def label_keys(keys: Sequence[str]) -> list[str]:
    """Return display names, except for keys that would share one."""
    labels = [get_display_name(key) for key in keys]
    return [
        key if labels.count(label) > 1 else label for key, label in zip(keys, labels, strict=True)
    ]


def label_values(values: Iterable[Any]) -> dict[Any, str]:
    """Map one setting's values to labels, in the shortest format that keeps them all distinct."""
    values = set(values)
    for format_value in _truncate_text_start, _truncate_text_end, str, repr:
        labels = {value: format_value(value) for value in values}
        if len(set(labels.values())) == len(labels):
            break
    return labels


def _truncate_text_start(value: Any) -> str:
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    if len(text) > MAX_LABEL_LENGTH and all(map(str.isidentifier, text.split("."))):
        text = text.rpartition(".")[2]  # Keep only the class name of a dotted import path.
    return text if len(text) <= MAX_LABEL_LENGTH else "..." + text[3 - MAX_LABEL_LENGTH :]


def _truncate_text_end(value: Any) -> str:
    text = str(value)
    return text if len(text) <= MAX_LABEL_LENGTH else text[: MAX_LABEL_LENGTH - 3] + "..."


def format_seed_counts(seed_counts: set[int]) -> str:
    return f"{'up to ' if len(seed_counts) > 1 else ''}{max(seed_counts)} seeds"


def format_number(value: float) -> str:
    """Format a float with three decimals, or with three significant digits if it is extreme."""
    return f"{value:.3f}" if value == 0 or 0.1 <= abs(value) < 1e9 else f"{value:#.3g}"


def format_spread(values: Sequence[float], dash: str = "-") -> str:
    """Format one value per seed as "median (min-max)", or Booleans as "true count/count"."""
    if not values:
        return "-"
    if all(isinstance(value, bool) for value in values):
        return f"{sum(values)}/{len(values)}"
    ordered = sorted(values, key=lambda value: (math.isnan(value), value))  # NaN sorts last.
    median = statistics.fmean(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1])
    are_integers = all(isinstance(value, int) for value in values)
    median_text, minimum, maximum = (
        f"{value:.12g}" if are_integers else format_number(value)
        for value in (median, ordered[0], ordered[-1])
    )
    if len(values) == 1:
        return median_text
    separator = " to " if "-" in minimum else dash
    return f"{median_text} ({minimum}{separator}{maximum})"
