"""Compare the frames of a final population, selecting on one split and reporting on the other."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from frame_ecology.analysis.auditing.report import FrameSelection
from frame_ecology.analysis.auditing.signals import HIGHER_IS_BETTER, SIGNAL_LABELS
from frame_ecology.stats.correlation import estimate_rank_correlation
from frame_ecology.stats.intervals import Estimate
from frame_ecology.stats.significance import compare_means
from frame_ecology.types import Array


class PopulationMetrics(NamedTuple):
    """The measurements of every frame on one split."""

    signals: pd.DataFrame  # One row per frame number, and one column per signal.
    scores: Array  # Shape [frames, problems or episodes]; a higher score is better.


def correlate_signals(
    select: PopulationMetrics, report: PopulationMetrics, objective: str
) -> dict[str, Estimate]:
    """Correlate each signal with the other split's return, so that their noise is independent."""
    returns = report.signals[f"return_{objective}"].to_numpy()
    signs = {name: 1 if name in HIGHER_IS_BETTER else -1 for name in SIGNAL_LABELS}
    return {
        name: estimate_rank_correlation(sign * select.signals[name].to_numpy(), returns)
        for name, sign in signs.items()
        if name != "return"
    }


def select_best_frame(
    select: PopulationMetrics, report: PopulationMetrics
) -> FrameSelection | None:
    is_finite = np.isfinite(select.scores).all(1) & np.isfinite(report.scores).all(1)
    if is_finite.sum() < 2:
        return None
    select_scores, report_scores = select.scores[is_finite], report.scores[is_finite]
    best = select_scores.mean(1).argmax()
    # Subtract the population mean, because one split's problems may be easier for every frame.
    inflation = compare_means(
        report_scores[best] - report_scores.mean(0), select_scores[best] - select_scores.mean(0)
    )
    return FrameSelection(
        among=len(select_scores),
        frame=int(select.signals.index[is_finite][best]),
        select=float(select_scores[best].mean()),
        report=float(report_scores[best].mean()),
        inflation=Estimate(inflation.mean, inflation.low, inflation.high),
    )
