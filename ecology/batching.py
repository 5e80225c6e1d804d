"""Advances many runs with shared kernel launches. A run that fails does not stop the others."""

from typing import Any

import numpy as np

from frame_ecology.ecology.global_generators import has_user_components, seed_each_stage
from frame_ecology.ecology.run import Run, Stages, StepErrors
from frame_ecology.errors import convert_exit_to_error
from frame_ecology.frames import Backend
from frame_ecology.frames.backends.joining import JoinedBatches
from frame_ecology.judge import Judge
from frame_ecology.types import WorkItem


def get_cohort_key(run: Run) -> tuple[object, ...]:
    """Runs with equal keys can share a kernel launch and a judge."""
    return run.backend, type(run.judge), repr(run.judge.settings)


def run_cohort_cycle(runs: list[Run], threads: int = 1) -> dict[Run, Exception]:
    """Advance each run by one cycle, and return the exception of each run that failed."""
    cycles: dict[Run, Any] = {run: _start_cycle(run) for run in runs}
    replies: dict[Run, StepErrors | None] = {}
    waiting, failures, joined = list(runs), {}, None
    # A diverged frame produces NaN scores, which are expected and rank last.
    with np.errstate(all="ignore"):
        while replies or waiting:
            if not replies:  # Every unfinished run is waiting at a barrier, so resume them all.
                replies, waiting = dict.fromkeys(waiting), []
            requests = {}
            for run, reply in replies.items():
                try:
                    if item := cycles[run].send(reply):
                        requests[run] = item
                    else:
                        waiting.append(run)
                except StopIteration:
                    pass
                except (Exception, SystemExit) as error:
                    failures[run] = convert_exit_to_error(error)
            replies = {}
            if requests:
                try:
                    backend, judge, items = runs[0].backend, runs[0].judge, list(requests.values())
                    if not (joined and joined.contains_batches(items)):
                        joined = backend.join_batches(items)
                    results = train_and_grade(items, joined, backend, judge, threads)
                    replies = dict(zip(requests, results, strict=True))
                except (Exception, SystemExit) as error:
                    failures |= dict.fromkeys(requests, convert_exit_to_error(error))
    return failures


def _start_cycle(run: Run) -> Stages:
    if not has_user_components(run.settings):
        return run.cycle()
    return seed_each_stage(run.cycle(), run.settings, run.population.counters.cycle)


def train_and_grade(
    items: list[WorkItem], joined: JoinedBatches, backend: Backend, judge: Judge, threads: int = 1
) -> list[StepErrors]:
    """Train all frames in one launch, and return the judge's errors for each of `items`."""
    answers = backend.train_joined(items, joined, threads)
    errors = judge.errors(answers, joined.gather_graded_observations(items)).cpu().numpy()
    mapped = answers.mapped.cpu().numpy()
    results, start = [], 0
    for packed, batch, *_ in items:
        frames, span = slice(start, start + len(packed)), joined.get_span(batch)
        item_mapped = mapped[frames, : span.end - span.first]
        results.append(StepErrors(errors[frames, :, : span.graded], item_mapped))
        start = frames.stop
    return results
