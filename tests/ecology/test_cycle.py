"""Compares the batched cycle with a reference loop that processes one observation at a time."""

from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from reference_model import (
    compute_relative_error,
    create_run,
    run_to_completion,
    train_on_observation,
)

from frame_ecology.ecology import proposals
from frame_ecology.ecology.batching import run_cohort_cycle
from frame_ecology.randomness import create_rng

SMALL = ["world=knobs3", "world.length=8", "schedule.warm_up=1", "schedule.episodes=2", "cycles=5"]


def run_reference_loop(run):
    """Shares only the stream, the initial weights and the proposal rules with `Run`."""
    settings, spec = run.settings, run.backend.spec
    ecology, judge, training = settings.ecology, settings.judge, settings.frames
    alive, log = [], SimpleNamespace(steps=0, late_births=0, replaced=0, history=[])

    def get_score(frame):
        return (frame.reconstruction + frame.prediction) / 2 + judge.rent * frame.dim

    def add_frame(propose, error):
        best = min(alive, key=get_score, default=None)
        if len(alive) == ecology.cap:
            mature = [f for f in alive if f.age >= ecology.maturity and f is not best]
            if not mature:
                return
            alive.remove(max(reversed(mature), key=get_score))
            log.replaced += 1
        dim = propose(best.dim if best else None, proposal_rng)
        module = spec.build_module(dim, spec.initialize_weights(dim, weight_rng)).double()
        alive.append(
            SimpleNamespace(module=module, dim=dim, age=0, reconstruction=error, prediction=error)
        )

    def train_and_grade(frame, previous, action, observation, position):
        reconstruction, prediction, latent_error, mapped = train_on_observation(
            frame.module, previous, action, observation, training.rate, training.gate, training.peek
        )
        log.steps += 1
        is_graded = judge.window == "all" or position < judge.window
        if is_graded and (mapped or not judge.mapped_only):
            error = compute_relative_error(reconstruction, observation)
            frame.reconstruction = 0.9 * frame.reconstruction + 0.1 * error
            if position:
                error = compute_relative_error(prediction, observation)
                error = latent_error if judge.own_coordinates else error
                frame.prediction = 0.9 * frame.prediction + 0.1 * error
        return mapped

    def evict_frames():
        worst_first = sorted((f for f in alive if f.age >= ecology.maturity), key=get_score)[::-1]
        if ecology.loosening_bar:
            bar = 0.8 * (1 + 0.04 * (len(alive) - 4))
            evicted = [frame for frame in worst_first[:1] if get_score(frame) + 0.08 > bar]
        else:
            bar = ecology.bar_factor * 0.8 / (1 + 0.04 * max(0, len(alive) - 4))
            evicted = [frame for frame in worst_first if get_score(frame) > bar]
        for frame in evicted[: len(alive) - 1]:
            alive.remove(frame)

    for cycle in range(settings.cycles + 1):
        proposal_rng = create_rng(settings.seed, "proposals", cycle)
        weight_rng = create_rng(settings.seed, "weights", cycle)
        data = run.episodes.take(2 * cycle - 1, 2) if cycle else run.episodes.take(0, 1)
        observations = data.observations.cpu().double()
        for row, observation in enumerate(observations):
            step = observations[row - 1], data.actions[row], observation, data.positions[row]
            mapped = [train_and_grade(frame, *step) for frame in alive]
            if not any(mapped):
                log.late_births += cycle > 0
                add_frame(proposals.propose_for_unmapped, 1.0)
        if cycle:
            for frame in alive:
                frame.age += 1
            evict_frames()
            add_frame(proposals.nearby, 0.9)
            log.history.append((len(alive), min(alive, key=get_score).dim, log.steps))
    return [get_score(frame) for frame in alive], log


CASES = {
    "chapter": [],
    "v3": ["rules=v3"],
    "v4 peeking": ["rules=v4", "frames.peek=true"],
    "at the cap": ["ecology.cap=5", "frames.gate=0.9", "ecology.bar_factor=3"],
}


@pytest.mark.parametrize("backend", ["numba", "torch"])
@pytest.mark.parametrize("case", CASES)
def test_cycle_matches_reference_loop(backend, case):
    log = check_against_reference(
        run_to_completion(create_run(*SMALL, *CASES[case], f"backend={backend}"))
    )
    assert log.late_births and (log.replaced or case != "at the cap")


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_triton_cycle_matches_reference_loop():
    overrides = "world.length=3", "cycles=2", "rules=v3", "frames.peek=true", "backend=triton"
    run = create_run(*SMALL, *overrides, device="cuda:0" if torch.cuda.is_available() else "cpu")
    assert check_against_reference(run_to_completion(run)).late_births


def check_against_reference(run):
    scores, log = run_reference_loop(run)
    assert [
        (row["population"], row["best_dim"], row["frame_steps"]) for row in run.unsaved_rows
    ] == log.history
    assert run.population.get_scores() == pytest.approx(scores, abs=1e-4)
    return log


def test_run_is_independent_of_cohort_and_thread_count():
    alone, shared = create_run("cycles=35"), create_run("cycles=35")
    others = [create_run("cycles=35", "seed=2"), create_run("cycles=9", "ecology.bar_factor=1")]
    run_to_completion(alone)
    run_to_completion(others[0], shared, others[1], threads=2)
    assert alone.unsaved_rows == shared.unsaved_rows != others[0].unsaved_rows


def test_failed_run_does_not_affect_its_cohort():
    healthy, failing, alone = (create_run(*SMALL) for _ in range(3))
    failing.spawner.propose = lambda best, rng: 1 / 0
    assert list(run_cohort_cycle([failing, healthy])) == [failing]
    assert run_to_completion(healthy).unsaved_rows == run_to_completion(alone).unsaved_rows


def test_in_place_judge_does_not_corrupt_observations_of_new_frames():
    baseline, in_place = (create_run(*SMALL, "frames.gate=0.5", "cycles=2") for _ in range(2))

    def compute_errors_in_place(answers, readings):
        errors = baseline.judge.errors(answers, readings)
        readings.zero_()
        return errors

    in_place.judge.errors = compute_errors_in_place
    assert run_to_completion(in_place).unsaved_rows == run_to_completion(baseline).unsaved_rows


def test_population_reaches_but_never_exceeds_cap():
    run = run_to_completion(create_run("ecology.cap=20", "ecology.bar_factor=1", "cycles=60"))
    assert max(row["population"] for row in run.unsaved_rows) == 20
    assert run.unsaved_rows[-1]["peak_population"] == 20


@pytest.mark.parametrize("rate", [1000, 1e38])
def test_best_score_stays_finite_with_divergent_learning_rate(rate):
    run = run_to_completion(create_run("world=knobs3", f"frames.rate={rate}", "cycles=3"))
    assert np.isfinite(run.unsaved_rows[-1]["best_score"])
    assert run.unsaved_rows[-1]["peak_population"] <= 200
