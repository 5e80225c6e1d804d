"""The results of an audit. The field names are keys of `audit.json`."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import pydantic_core

from frame_ecology.stats.intervals import Estimate
from frame_ecology.stats.search_budget import BestOfKResult


@dataclass(frozen=True)
class AuditedFrame:
    frame: int
    knobs: int


@dataclass(frozen=True)
class OpenLoopErrors:
    """The mean error at each step of an open-loop prediction from one observation."""

    winner: list[float]
    persistence: list[float]


@dataclass(frozen=True)
class FrameSelection:
    """The frame with the best mean score on the select split, and its score on both splits."""

    among: int  # The number of candidate frames.
    frame: int
    select: float
    report: float
    # The selected frame's score minus the population mean on the select split, minus the same
    # difference on the report split.
    inflation: Estimate


@dataclass(frozen=True)
class AuditReport:
    protocol: str  # The hash of `terms`, which identifies the audit protocol.
    terms: dict[str, Any]  # The content of `protocol.json`.
    winner: AuditedFrame
    # Best-of-K results, keyed by objective name; empty if the world has no simulator.
    search: dict[str, BestOfKResult]
    signals: dict[str, float]  # The winner's value of each signal on the report split.
    missing: list[str]  # The names of the signals that could not be measured.
    free_running: OpenLoopErrors
    # Each signal's rank correlation with the return, keyed by objective and then by signal.
    ranking: dict[str, dict[str, Estimate]]
    choice: FrameSelection | None  # None if fewer than 2 frames have finite scores

    def to_json(self) -> bytes:
        content = dataclasses.asdict(self)
        content["choice"] = content["choice"] or {}
        return pydantic_core.to_json(content, indent=1, inf_nan_mode="null")
