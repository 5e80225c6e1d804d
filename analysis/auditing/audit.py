"""Audit a run's winner as a planner's model, under a protocol that is saved before measuring."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from frame_ecology.analysis.auditing import planner, population_metrics, signals
from frame_ecology.analysis.auditing.report import AuditedFrame, AuditReport, OpenLoopErrors
from frame_ecology.analysis.auditing.simulator import PlanningProblems, Simulator
from frame_ecology.analysis.recorded_frames import load_frames, load_winner
from frame_ecology.analysis.recorded_world import check_same_exam, load_world
from frame_ecology.analysis.trust import load_frame_class
from frame_ecology.configs.settings import hash_json
from frame_ecology.configs.worlds import get_user_code_path
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.errors import Refused
from frame_ecology.frames import Frame, select_devices
from frame_ecology.judge import exam
from frame_ecology.learners import get_learner
from frame_ecology.learners.held_out import draw_held_out
from frame_ecology.randomness import create_rng
from frame_ecology.records.files import write_atomically, write_json
from frame_ecology.records.record import CHECKPOINT_FILE, Record
from frame_ecology.stats import best_of
from frame_ecology.stats.search_budget import BestOfKResult, evaluate_best_of_k
from frame_ecology.sweeps.finished import require_finished
from frame_ecology.sweeps.torch_settings import use_deterministic_settings
from frame_ecology.types import Stream
from frame_ecology.worlds import Simulated

SPLIT_STREAMS = {"select": "validation", "report": "exam"}
BUDGETS = tuple(2**power for power in range(13))
# The sufficient budget K* is the smallest best-of-K budget whose gain reaches this fraction of the
# largest gain.
SUFFICIENT_GAIN_FRACTION = 0.95
OPEN_LOOP_HORIZONS = 4


class AuditProtocol(NamedTuple):
    """The field names are keys of `protocol.json`."""

    horizon: int = 5
    scenes: int = 256  # The number of planning problems in each split.
    # The number of plans, K, at which signals are measured and frames are compared.
    budget: int = 64
    budgets: Sequence[int] = BUDGETS

    @property
    def open_loop_steps(self) -> int:
        return OPEN_LOOP_HORIZONS * self.horizon

    def sample_problems(
        self, split: str, simulator: Simulator, plan_count: int, seed: int
    ) -> PlanningProblems:
        rng = create_rng(seed, f"audit {split}")
        return simulator.sample_problems(self.scenes, plan_count, self.horizon, rng)


def audit_run(
    record: Record,
    protocol: AuditProtocol,
    out: Path | None = None,
    trust: Sequence[str] = (),
    device: str | None = None,
) -> tuple[AuditReport, Path]:
    """Return the report, and its directory, which is named after the protocol's hash."""
    require_finished([record])
    if not get_learner(record.info["learner"]).supports_audit:
        raise Refused(
            f"audit needs one-step frames, but {record.path} uses the {record.info['learner']} "
            "learner; train with rules=discover"
        )
    frames, episodes = _load_frames_and_episodes(record, trust, device)
    seed, winner_number = record.settings["seed"], record.result["winner_frame"]
    world, winner = episodes.world, frames[winner_number]
    simulator = Simulator(world, episodes.scale) if isinstance(world, Simulated) else None

    with use_deterministic_settings():
        streams = {
            split: draw_held_out(episodes, purpose, exam.EPISODE_COUNT)
            for split, purpose in SPLIT_STREAMS.items()
        }
        exam_stream, step_count = streams["report"], protocol.open_loop_steps
        [persistence_error] = exam.compute_mean_errors([exam.predict_persistence], exam_stream)
        check_same_exam(record, persistence_error)
        terms = _build_protocol_terms(record, protocol, has_simulator=simulator is not None)
        directory = _create_audit_directory(out or record.path / "audit", terms)

        select_metrics, report_metrics = (
            _measure_population(split, frames, streams, simulator, protocol, seed)
            for split in SPLIT_STREAMS
        )
        model = planner.build_planning_model(winner)
        search = evaluate_search(model, simulator, protocol, seed) if simulator else {}
        winner_signals = report_metrics.signals.loc[winner_number].dropna().to_dict()
        report = AuditReport(
            protocol=directory.name,
            terms=terms,
            winner=AuditedFrame(winner_number, winner.knobs),
            search=search,
            signals=winner_signals,
            missing=[name for name in signals.SIGNAL_LABELS if name not in winner_signals],
            free_running=OpenLoopErrors(
                signals.compute_open_loop_errors(winner, exam_stream, step_count).tolist(),
                signals.compute_persistence_errors(exam_stream, step_count).tolist(),
            ),
            ranking={
                name: population_metrics.correlate_signals(select_metrics, report_metrics, name)
                for name in search
            },
            choice=population_metrics.select_best_frame(select_metrics, report_metrics),
        )
    tables = {"select": select_metrics.signals, "report": report_metrics.signals}
    table = pd.concat(tables, names=["split", "frame"])
    write_atomically(directory / "signals.csv", table.to_csv())
    write_atomically(directory / "audit.json", report.to_json())
    return report, directory


def evaluate_search(
    model: planner.Model, simulator: Simulator, protocol: AuditProtocol, seed: int
) -> dict[str, BestOfKResult]:
    """Return the best-of-K results for each objective."""
    problems_by_split = (
        protocol.sample_problems(split, simulator, protocol.budgets[-1], seed)
        for split in SPLIT_STREAMS
    )
    select, report = (
        planner.evaluate_plans(model, simulator, problems).values for problems in problems_by_split
    )
    budgets = protocol.budgets
    return {
        name: evaluate_best_of_k(select[name], report[name], budgets, SUFFICIENT_GAIN_FRACTION)
        for name in planner.OBJECTIVES
    }


def _load_frames_and_episodes(
    record: Record, trust: Sequence[str], device_name: str | None
) -> tuple[dict[int, Frame], Episodes]:
    ran_on_gpu = record.info["provenance"][-1]["device"].startswith("cuda")
    device = select_devices(device_name or ("auto" if ran_on_gpu else "cpu"), "torch")[0]
    frame_class = load_frame_class(record, trust)
    models = load_frames(record, frame_class)
    # The winner may have been evicted from the final population.
    models[record.result["winner_frame"]] = load_winner(record, frame_class)
    frames = {number: model.frame.to(device) for number, model in models.items()}

    code_path = get_user_code_path(record.settings["world"])
    world = load_world(record, code_path if code_path in trust else None, device)
    return frames, Episodes(world, record.settings["seed"])


def _build_protocol_terms(
    record: Record, protocol: AuditProtocol, has_simulator: bool
) -> dict[str, Any]:
    """Return the content of `protocol.json`. Rewording it changes the directory's name."""
    return {
        "weights": hashlib.sha256((record.path / CHECKPOINT_FILE).read_bytes()).hexdigest(),
        "metric": "realised return" if has_simulator else "minus the one-step error",
        "splits": {
            split: f"scenes of its own, and the {purpose} stream"
            for split, purpose in SPLIT_STREAMS.items()
        },
        "threshold": {
            "share_of_gain_at_k_star": SUFFICIENT_GAIN_FRACTION,
            "low_end_of_gain_over_random": best_of.GAIN_TOLERANCE,
        },
        **protocol._asdict(),
    }


def _create_audit_directory(out: Path, terms: dict[str, Any]) -> Path:
    directory = out / hash_json(terms)[:12]
    if out.is_file():
        raise Refused(f"--out {out} is a file; pass a directory")
    if any(directory.glob("[!.]*")) and not (directory / "protocol.json").exists():
        raise Refused(f"{directory} contains files but no protocol.json; choose another --out")
    directory.mkdir(parents=True, exist_ok=True)
    write_json(directory / "protocol.json", terms)
    return directory


def _measure_population(
    split: str,
    frames: dict[int, Frame],
    streams: dict[str, Stream],
    simulator: Simulator | None,
    protocol: AuditProtocol,
    seed: int,
) -> population_metrics.PopulationMetrics:
    """Frames are scored by planning if there is a simulator, and else by their one-step error."""
    problems = simulator and protocol.sample_problems(split, simulator, protocol.budget, seed)
    rows, scores = [], []
    for frame in frames.values():
        row, frame_scores = signals.measure_prediction(
            frame, streams[split], streams["select"], protocol.open_loop_steps
        )
        if simulator and problems:
            planning_signals, frame_scores = signals.measure_planning(frame, simulator, problems)
            row |= planning_signals
        rows.append(row)
        scores.append(frame_scores)
    return population_metrics.PopulationMetrics(pd.DataFrame(rows, list(frames)), np.stack(scores))
