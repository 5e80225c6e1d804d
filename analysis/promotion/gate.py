"""Test whether the seeds of one setting agree on a latent dimension, and whether it is correct."""

from collections.abc import Sequence
from pathlib import Path

from frame_ecology.analysis.promotion.assertion import BEATS_PERSISTENCE, Assertion
from frame_ecology.analysis.true_size import get_true_dim
from frame_ecology.configs.composing import Job, compose_grid
from frame_ecology.configs.launch import refuse_launch_settings
from frame_ecology.configs.overrides import build_axes, parse_hydra_override
from frame_ecology.errors import Refused
from frame_ecology.records.files import write_json
from frame_ecology.records.record import Record
from frame_ecology.stats import agreement
from frame_ecology.stats.quadrants import TRUE_DIM_TOLERANCE, Assessment
from frame_ecology.stats.significance import beats_mean

DEFAULT_SEED_COUNT, MIN_SEED_COUNT = 15, 5
# Records written by the first release lack these result keys.
REQUIRED_RESULTS = ("mean_error", "winner_learned")
ADVICE_BY_VERDICT = {
    "solved": "use these settings, and rerun the gate when they or the world change",
    "confidently wrong": (
        "the seeds share a systematic error, so more seeds will not help; "
        "change judge.rent, or try rules=discover"
    ),
    "diverse": (
        "use the winners, but do not interpret their sizes, since several sizes predict well; "
        "do not force them to agree"
    ),
    "confused": (
        "neither the winners nor their sizes are reliable; "
        "try more cycles, `frame-ecology evolve` or rules=discover"
    ),
}
UNDERTRAINED_ADVICE = (
    "no result is reliable, since the winners have not learned; "
    "try more cycles, another frames.rate or rules=discover, unless the readings are noise"
)
REPORT_FIELDS = (
    "verdict",
    "convergence",
    "correctness",
    "common_size",
    "standard",
    "judge_version",
    "seeds",
    "sizes",
    "agrees",
    "correct",
    "learned",
)


def build_gate_jobs(overrides: Sequence[str]) -> list[Job]:
    """A single `seed` is expanded to `DEFAULT_SEED_COUNT` consecutive seeds."""
    for override in map(parse_hydra_override, overrides):
        if override.is_sweep_override() and override.key_or_group != "seed":
            raise Refused(
                f"{override.input_line} has several values, but gate can sweep only seed; pass one "
                "value"
            )
    refuse_launch_settings(build_axes(*overrides))
    jobs = {job.settings.seed: job for job in compose_grid(overrides)}
    if len(jobs) == 1:
        (seed,) = jobs
        return build_gate_jobs([*overrides, f"seed=range({seed},{seed + DEFAULT_SEED_COUNT})"])
    if len(jobs) < MIN_SEED_COUNT:
        raise Refused(
            f"seed has {len(jobs)} values, which is too few; list at least {MIN_SEED_COUNT}, "
            f"or omit seed to run {DEFAULT_SEED_COUNT}"
        )
    return list(jobs.values())


def assess_runs(records: Sequence[Record], standard: int | Assertion | None = None) -> Assessment:
    """`standard` is a true dimension or an assertion. It defaults to the world's true dimension."""
    standard = standard or get_true_dim(records[0].settings["world"]) or BEATS_PERSISTENCE
    latent_dims = [record.result["winner_dim"] for record in records]
    if isinstance(standard, Assertion):
        meets_standard = [standard.is_satisfied_by(record.result) for record in records]
        description, true_dim = " ".join(standard), None
    else:
        meets_standard = [abs(dim - standard) <= TRUE_DIM_TOLERANCE for dim in latent_dims]
        description, true_dim = f"within one knob of the true size, {standard}", standard
    return Assessment(
        seeds=[record.settings["seed"] for record in records],
        sizes=latent_dims,
        learned=list(map(_has_learned, records)),
        meets_standard=meets_standard,
        standard=description,
        true_size=true_dim,
        judge_version=records[0].result["judge_version"],
    )


def get_advice(assessment: Assessment) -> str:
    if not agreement.has_quorum(assessment.learned):
        return UNDERTRAINED_ADVICE
    return ADVICE_BY_VERDICT[assessment.verdict]


def write_gate_report(assessment: Assessment, path: Path) -> None:
    content = {name: getattr(assessment, name) for name in REPORT_FIELDS}
    write_json(path, content | {"threshold": agreement.QUORUM})


def _has_learned(record: Record) -> bool:
    result = record.result
    return result["winner_learned"] and beats_mean(result["exam_error"], result["mean_error"])
