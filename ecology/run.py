"""One run: a population that is trained, graded and selected in cycles.

A cycle is a generator, so that `batching.run_cohort_cycle` can advance many runs in lockstep.
It yields each `WorkItem` and receives its `StepErrors`, so one kernel launch serves all the runs.
At `BARRIER` it waits for the other runs, because a stage is faster when repeated consecutively.
"""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from frame_ecology.configs.components import COMPONENT_GROUPS
from frame_ecology.configs.settings import Settings
from frame_ecology.ecology import proposals
from frame_ecology.ecology.component import Component
from frame_ecology.ecology.curricula import Curriculum
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.ecology.experience import Experience
from frame_ecology.ecology.policies import Policy
from frame_ecology.ecology.population import Population
from frame_ecology.ecology.selections import Selection
from frame_ecology.ecology.spawners import Spawner, inherit_weights
from frame_ecology.ecology.view import PopulationView
from frame_ecology.errors import Refused
from frame_ecology.frames import Backend, Frame
from frame_ecology.judge import Judge
from frame_ecology.randomness import create_rng
from frame_ecology.types import Array, StepBatch, WorkItem

MAX_LATENT_DIM = 8192
BARRIER = None


class StepErrors(NamedTuple):
    errors: Array  # [F, 2, S] reconstruction and prediction errors, from `Judge.errors`
    mapped: Array  # [F, T] whether each frame mapped each observation


Stages = Generator[WorkItem | None, StepErrors, None]


@dataclass(eq=False)
class Run:
    settings: Settings
    episodes: Episodes
    backend: Backend
    judge: Judge
    curriculum: Curriculum
    selection: Selection
    spawner: Spawner
    policy: Policy
    # The rows of cycles.csv that the next checkpoint will save.
    unsaved_rows: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.population = Population(self.settings.ecology, self.judge)
        self._reseed_rngs()

    @property
    def components(self) -> dict[str, Component]:
        return {group: getattr(self, group) for group in COMPONENT_GROUPS}

    @property
    def is_finished(self) -> bool:
        reached_limit = self.population.counters.cycle >= self.settings.cycles
        return reached_limit or bool(self.selection.settled)

    def cycle(self) -> Stages:
        counters = self.population.counters
        if not counters.cycle:
            yield from self.warm_up()
        counters.cycle += 1
        experience = self.collect_experience()
        yield from self.train_frames(experience)
        yield BARRIER
        self.population.increment_ages()
        bar = self.evict_frames()
        yield BARRIER
        if not self.selection.settled:
            yield from self.spawn_frames(experience)
        self.unsaved_rows.append(self.build_cycle_row(bar))

    def warm_up(self) -> Stages:
        for latent_dim in self.spawner.founders(self.build_view()):
            self._add_spawned_frame(latent_dim, self._initialize_weights(latent_dim))
        for batch_index, experience in enumerate(self.curriculum.warm_up(self.episodes)):
            yield from self.train_frames(experience, batch_index)

    def collect_experience(self) -> Experience:
        """Apply any world shift, and return this cycle's data. A policy uses the current frames."""
        cycle, episodes = self.population.counters.cycle, self.episodes
        episodes.begin_cycle(cycle, self.copy_best_frames)
        experience = self.curriculum.experience(episodes, cycle)
        if episodes.collector:
            oldest_episode = self.curriculum.get_oldest_needed_episode(episodes)
            episodes.collector.discard_batches_before(oldest_episode)
        return experience

    def copy_best_frames(self, count: int) -> list[Frame]:
        """Return frozen copies, best first. Untrained frames are used only if none is trained."""
        view, is_trained = self.build_view(), self.population.members["learned"]
        ranking = view.ranked(is_trained if is_trained.any() else None)
        return [view.frame(index) for index in ranking[:count]]

    def train_frames(self, experience: Experience, batch_index: int = 0) -> Stages:
        """Train and grade all frames, and add a frame after each observation that none maps."""
        population, batch = self.population, self.build_batch(experience)
        start, end = 0, len(batch.actions)
        yield BARRIER
        self._reseed_rngs()
        self._initialize_ungraded_averages()
        if population:
            results = yield self._build_work_item(slice(None), batch, 0, batch_index)
        else:
            results = StepErrors(np.empty((0, 2, batch.graded.sum())), np.empty((0, end), bool))
        while (unmapped_row := _find_unmapped_row(results.mapped, start)) is not None:
            self._grade_rows(results, batch, start, unmapped_row + 1)
            start, numbers = unmapped_row + 1, population.members["number"]
            if population.reserve_slot():
                if len(population) < len(numbers):
                    is_alive = np.isin(numbers, population.members["number"])
                    results = StepErrors(results.errors[is_alive], results.mapped[is_alive])
                self._add_frame_for_unmapped_row()
                new_results = yield self._build_work_item(
                    slice(-1, None), batch, start, batch_index
                )
                results = StepErrors(*map(np.concatenate, zip(results, new_results, strict=True)))
            elif not population.get_mature_mask().any():
                break  # The population is at `ecology.cap`, and no frame matures within a cycle.
        self._grade_rows(results, batch, start, end)
        # For boolean arrays, `@` is the logical OR of the element-wise AND.
        population.members["learned"] |= results.mapped @ (batch.rates > 0)

    def evict_frames(self) -> float | None:
        """Remove the frames that the selection chooses, and return its bar, if it has one."""
        view = self.build_view()
        bar = self.selection.bar(view)
        selected = np.asarray(self.selection.evict(view, self.choice_rng))
        if self.episodes.has_pending_shift:
            self.selection.reset_convergence()
        eviction_mask = np.zeros(len(view), bool)
        try:
            eviction_mask[selected if selected.size else []] = True
        except IndexError:
            raise Refused(
                f"{type(self.selection).__name__}.evict returned {selected!s:.60}; return a "
                f"boolean mask of length {len(view)}, or integer indices below {len(view)}"
            ) from None
        self.population.evict_frames(eviction_mask)
        return None if bar is None else float(bar)

    def spawn_frames(self, experience: Experience) -> Stages:
        survivors, spawner = self.build_view(), self.spawner
        # Building a module is the slowest part of spawning, so skip it unless `inherit` is
        # overridden.
        overrides_inherit = type(spawner).inherit is not Spawner.inherit
        for latent_dim in spawner.sizes(survivors, self.choice_rng):
            yield BARRIER
            weights = self._initialize_weights(latent_dim)
            yield BARRIER
            if overrides_inherit:
                child = self.backend.spec.build_module(int(latent_dim), weights)
                observations = self.curriculum.sample_observations(experience).cpu().clone()
                weights = inherit_weights(spawner, child, survivors, observations, self.weight_rng)
            self._add_spawned_frame(latent_dim, weights)

    def build_cycle_row(self, bar: float | None) -> dict[str, Any]:
        """Return this cycle's row of `cycles.csv`."""
        population, counters = self.population, self.population.counters
        best_index = population.get_best_index()
        best_member = population.members[best_index]
        row = {
            "cycle": counters.cycle,
            "population": len(population),
            "mature": int(np.count_nonzero(population.get_mature_mask())),
            "best_dim": int(best_member["knobs"]),
            "best_age": int(best_member["age"]),
            "best_frame": int(best_member["number"]),
            "best_score": float(population.get_scores()[best_index]),
            "bar": bar,
            "born": counters.born,
            "dead": counters.dead,
            "peak_population": counters.peak,
            "frame_steps": counters.frame_steps,
        }
        settled = self.selection.settled
        return row if settled is None else row | {"settled": bool(settled)}

    def build_view(self) -> PopulationView:
        return PopulationView(self.population, self.backend)

    def build_batch(self, experience: Experience) -> StepBatch:
        """An observation is graded only if both the curriculum and the judge select it."""
        graded = self.judge.graded(experience.positions) & experience.eval_mask
        return experience.build_batch(graded, self.settings.frames.rate)

    def _build_work_item(
        self, frames: slice, batch: StepBatch, start: int, batch_index: int
    ) -> WorkItem:
        """`batch_index` tells apart the batches of one cycle. Only the warm-up has several."""
        population = self.population
        numbers, ages = population.members["number"][frames], population.members["age"][frames]
        batch_key = self.settings.seed, population.counters.cycle, batch_index
        return WorkItem(population.packed[frames], batch, start, numbers, ages, batch_key)

    def _grade_rows(self, results: StepErrors, batch: StepBatch, start: int, end: int) -> None:
        """Update the running averages and the frame-step count with the rows `start:end`."""
        members = self.population.members
        graded_rows = start + batch.graded[start:end].nonzero()[0]
        if len(graded_rows):
            offset = np.count_nonzero(batch.graded[:start])
            errors = results.errors[..., offset : offset + len(graded_rows)]
            has_previous = batch.actions[graded_rows] >= 0
            mapped = results.mapped.take(graded_rows, 1)
            averages = self.judge.advance(members["averages"], errors, has_previous, mapped)
            self.population.set_averages(averages)
        new_row_count = max(0, end - max(start, batch.replayed_count))
        self.population.counters.frame_steps += len(members) * new_row_count

    def _add_frame_for_unmapped_row(self) -> None:
        population = self.population
        best_dim = population.packed[population.get_best_index()].latent_dim if population else None
        latent_dim = proposals.propose_for_unmapped(best_dim, self.choice_rng)
        packed = self.backend.pack_weights(latent_dim, self._initialize_weights(latent_dim))
        population.add_frame(packed, spawned=False, initial_error=self.settings.ecology.born_at)

    def _add_spawned_frame(self, latent_dim: int, weights: Array) -> None:
        error = self.settings.ecology.spawned_at if self.selection.ranks_ungraded_frames else np.nan
        if self.population.reserve_slot():
            packed = self.backend.pack_weights(int(latent_dim), weights)
            self.population.add_frame(packed, spawned=True, initial_error=error)

    def _initialize_ungraded_averages(self) -> None:
        """Replace the NaN averages that rank new frames last, before those frames are graded."""
        if not self.selection.ranks_ungraded_frames:
            ages, averages = self.population.members["age"], self.population.members["averages"]
            is_ungraded = (ages == 0) & np.isnan(averages).all(1)
            initial_error = self.settings.ecology.spawned_at
            self.population.set_averages(np.where(is_ungraded[:, None], initial_error, averages))

    def _initialize_weights(self, latent_dim: int) -> Array:
        if not isinstance(latent_dim, int | np.integer) or not 1 <= latent_dim <= MAX_LATENT_DIM:
            raise Refused(
                f"the spawner or ecology.proposal returned the latent dimension {latent_dim!r}; "
                f"return an integer from 1 to {MAX_LATENT_DIM}"
            )
        return self.backend.spec.initialize_weights(int(latent_dim), self.weight_rng)

    def _reseed_rngs(self) -> None:
        """`choice_rng` is for evictions and latent dimensions, and `weight_rng` for weights."""
        seed, cycle = self.settings.seed, self.population.counters.cycle
        self.choice_rng = create_rng(seed, "proposals", cycle)
        self.weight_rng = create_rng(seed, "weights", cycle)


def _find_unmapped_row(mapped: Array, start: int) -> int | None:
    """Return the first index from `start` on at which no frame in `mapped` [F, T] is True."""
    # `bytes.find` is faster than the three NumPy calls that find the first False.
    row = mapped.any(0).tobytes().find(False, start)
    return None if row < 0 else row
