"""Estimate a world's state dimension from several seeds, and compare the winner with baselines."""

import contextlib
import html
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from frame_ecology.analysis.learner_selection import MANDATORY_REASONS, find_rollout_reason
from frame_ecology.analysis.recorded_frames import load_winner
from frame_ecology.analysis.recorded_run import DISCOVERY_FILE
from frame_ecology.configs import sources
from frame_ecology.configs.logs import TABLE_NAME_PATTERN
from frame_ecology.configs.overrides import SettingsInput, build_axes
from frame_ecology.ecology.construction import import_class
from frame_ecology.errors import Refused
from frame_ecology.learners import get_learner
from frame_ecology.learners.evaluation import OpenLoopRuns, RunEvaluation
from frame_ecology.learners.winner import Winner
from frame_ecology.plots import discovery as plots
from frame_ecology.plots.saving import save_figure
from frame_ecology.plots.style import apply_style
from frame_ecology.records.files import encode_csv_rows, write_atomically, write_json
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep
from frame_ecology.stats.dimension_estimate import SeedResult, estimate_dimension
from frame_ecology.sweeps.finished import require_finished
from frame_ecology.sweeps.planning import Plan
from frame_ecology.sweeps.sweep import PathLike, execute_plans, plan_and_lock
from frame_ecology.sweeps.torch_settings import use_deterministic_settings

ERRORS_TITLE = "exam error, one step ahead (lower is better; mean predicts the training mean):"
MAX_PRINTED_SENSORS = 8  # The maximum number of sensors in the printed free-run error table.


class RunFailed(RuntimeError):
    """A seed failed. An estimate from the remaining seeds would have survivorship bias."""


@dataclass(frozen=True, repr=False)
class Discovery:
    """The result of `discover`. Printing it shows the errors, the remarks and the verdict.

    Attributes:
        size: The estimated state dimension; None if the seeds disagree or no winner beats the
            baselines.
        verdict: The size, or the reason that there is none, as text.
        remarks: Diagnostics on the data and on the winner.
        seeds: A row per seed, with its size and the exam errors of its winner and the baselines.
        winner: The model with the lowest validation error among the seeds of that size. It maps
            readings [..., O] and actions [...] to the next readings [..., O].
        chosen: The winner's run.
        runs: The runs of all seeds.
        out: The output directory.
        free_run: A row per sensor and model, with the error of a free run through the exam: `rmse`
            in the sensor's units, `share` in standard deviations, and the number of `rows`.
    """

    size: int | None
    verdict: str
    remarks: list[str]
    seeds: pd.DataFrame
    winner: Winner
    chosen: Record
    runs: Sweep
    out: Path
    free_run: pd.DataFrame

    def __repr__(self) -> str:
        load_call = f"frame_ecology.load_winner({str(self.out)!r})"
        lines = [
            ERRORS_TITLE,
            self._build_seed_table().to_string(index=False, float_format="{:#.3g}".format),
            self._format_free_run_title(),
            self._pivot_free_run().to_string(index=False, col_space=18),
            f"records: {self.out / 'summary.csv'}",
            f"figures: {self.out / 'figures'}",
            f"winner: seed {self.chosen.settings['seed']}'s; load it with {load_call}",
            *(f"note: {remark}" for remark in self.remarks),
            f"verdict: {self.verdict}",
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        seeds = self._build_seed_table().to_html(index=False, float_format="{:#.3g}".format)
        notes = "".join(f"<li>{html.escape(remark)}</li>" for remark in self.remarks)
        verdict = f"<p><b>{html.escape(self.verdict)}</b></p><ul>{notes}</ul>"
        title, free_run = self._format_free_run_title(), self._pivot_free_run().to_html(index=False)
        return f"{verdict}<p>{ERRORS_TITLE}</p>{seeds}<p>{title}</p>{free_run}"

    def _format_free_run_title(self) -> str:
        units = "RMSE in each sensor's units, and as a percentage of its standard deviation"
        if len(self.winner.sensors) > MAX_PRINTED_SENSORS:
            units += f"; the first {MAX_PRINTED_SENSORS} sensors"
        return f"exam error, running free for up to {self.free_run['rows'].max():,} rows ({units}):"

    def _pivot_free_run(self) -> pd.DataFrame:
        rows: dict[str, dict[str, str]] = {}
        for sensor, model, rmse, share, _ in self.free_run.itertuples(index=False):
            rows.setdefault(sensor, {"sensor": sensor})[model] = f"{rmse:.3g} ({100 * share:.3g}%)"
        return pd.DataFrame(list(rows.values())[:MAX_PRINTED_SENSORS])

    def _build_seed_table(self) -> pd.DataFrame:
        return self.seeds.drop(columns="cut_short")


def discover(
    source: sources.Source,
    settings: Sequence[SettingsInput],
    out: PathLike | None = None,
    quiet: bool = False,
) -> Discovery:
    with (
        _plan_runs(source, settings, out) as (out, plans, learner_remark),
        use_deterministic_settings(),
    ):
        execute_plans(plans, out, quiet, required=["mean_error"])
        records = [Record(plan.record.path) for plan in plans]
        try:
            require_finished(records)
        except Refused as error:
            raise RunFailed(str(error)) from None

        frame_class = import_class(plans[0].settings, "frames")
        runs = [
            get_learner(record.info["learner"]).evaluate_run(
                plan.load_episodes(), record, load_winner(record, frame_class)
            )
            for plan, record in zip(plans, records, strict=True)
        ]
        seeds = [run.summarize_seed() for run in runs]
        write_atomically(out / "baselines.csv", encode_csv_rows([SeedResult._fields, *seeds]))
        verdict_seeds = [
            run.apply_verdict_errors(seed) for run, seed in zip(runs, seeds, strict=True)
        ]
        estimate = estimate_dimension(
            verdict_seeds,
            plans[0].info["shape"]["sensors"],
            [run.compute_diagnostics() for run in runs],
        )
        index = select_seed(seeds, [run.compute_validation_error() for run in runs], estimate.size)
        best, record = runs[index], records[index]
        estimate.remarks[:0] = [*_describe_winner(best, learner_remark), *best.list_remarks()]
        write_json(out / DISCOVERY_FILE, {"run": record.path.name, **estimate._asdict()})
        free_runs = best.run_open_loop()
        table = _build_free_run_table(best, free_runs)
        write_atomically(
            out / "free_run.csv", encode_csv_rows([table.columns, *table.itertuples(index=False)])
        )
        _save_figures(records, estimate.size, best, free_runs, out / "figures")
    return Discovery(
        *estimate, pd.DataFrame(seeds), best.winner, record, Sweep(records), out, table
    )


@contextlib.contextmanager
def _plan_runs(
    source: sources.Source, settings: Sequence[SettingsInput], out: PathLike | None
) -> Iterator[tuple[Path, list[Plan], str | None]]:
    """Plan roll-outs if the data need them, unless they refuse one of the user's settings.

    Also yields the reason for roll-outs, with their refusal if the one-step learner is used.
    """
    jobs = sources.compose_discovery_jobs(source, settings)
    with use_deterministic_settings():
        reason = find_rollout_reason(jobs, [axis.key for axis in build_axes(*settings)])
    with contextlib.ExitStack() as stack:
        planning = None
        if reason:
            try:
                rollout_jobs = sources.compose_discovery_jobs(source, ["rules=rollout", *settings])
                planning = stack.enter_context(plan_and_lock(rollout_jobs, out))
            except Refused as error:
                if reason in MANDATORY_REASONS:
                    raise
                reason = f"{reason}, but they refuse these settings ({error})"
        yield *(planning or stack.enter_context(plan_and_lock(jobs, out))), reason


def select_seed(
    seeds: Sequence[SeedResult], validation_errors: Sequence[float], size: int | None
) -> int:
    """Return the index of the seed of this size with the lowest validation error."""
    errors = [(math.isnan(error), error) for error in validation_errors]
    candidates = [index for index, seed in enumerate(seeds) if size in (None, seed.size)]
    return min(candidates, key=errors.__getitem__)


def _describe_winner(run: RunEvaluation, rollout_reason: str | None) -> list[str]:
    remarks, latent_dim = run.describe_training(rollout_reason), run.winner.knobs
    if run.angle_count:
        remarks.append(f"the winner has {latent_dim} knobs, since each angle takes two")
    if run.has_redundant_dim:
        remarks.append(f"one of the winner's {latent_dim} knobs is spare, and is not counted")
    return remarks


def _build_free_run_table(run: RunEvaluation, free_runs: OpenLoopRuns) -> pd.DataFrame:
    scales, stds = run.episodes.scale.deviation.cpu().numpy(), run.compute_observation_stds()
    errors = free_runs.compute_errors()
    rows = [
        (sensor, model, error[index] * scales[index], error[index] / stds[index])
        for index, sensor in enumerate(run.winner.sensors)
        for model, error in errors.items()
    ]
    table = pd.DataFrame(rows, columns=["sensor", "model", "rmse", "share"])
    return table.assign(rows=free_runs.targets.shape[1])


def _save_figures(
    records: list[Record],
    size: int | None,
    run: RunEvaluation,
    free_runs: OpenLoopRuns,
    directory: Path,
) -> None:
    world, exam, sensors = records[0].settings["world"], run.exam_series, run.winner.sensors
    titles = {
        "log": _format_log_title(world.get("path", "")),
        "gym": world.get("id"),
        "custom": world["_target_"].split(".")[-1],
    }
    title = titles.get(world["name"], world["name"])
    mean, std = (tensor.cpu().numpy() for tensor in run.episodes.scale)
    rows = np.flatnonzero(exam.remaining_rows > 0)
    rows = rows[:: math.ceil(len(rows) / plots.MAX_POINTS)]
    scaled = (
        exam.filled_observations[rows],
        run.models["winner"](exam, rows, 1)[:, 0],
        exam.filled_observations[rows + 1],
    )
    previous, predictions, targets = (values * std + mean for values in scaled)
    longest = np.isfinite(free_runs.targets).sum((1, 2)).argmax()
    series = {"true": free_runs.targets} | {
        name: free_runs.predictions[name] for name in run.models
    }
    series = {name: values[longest] * std + mean for name, values in series.items()}
    with apply_style():
        save_figure(plots.draw_error_by_dim(records, size, title), directory / "error_against_size")
        scatter = plots.draw_prediction_scatter(previous, predictions, targets, sensors, title)
        save_figure(scatter, directory / "predicted_against_true")
        save_figure(plots.draw_open_loop(series, sensors, title), directory / "free_run")


def _format_log_title(paths: object) -> str:
    if isinstance(paths, list) and paths:
        return f"{_format_log_title(paths[0])} and {len(paths) - 1} more"
    return "DataFrame" if re.fullmatch(TABLE_NAME_PATTERN, str(paths)) else Path(str(paths)).name
