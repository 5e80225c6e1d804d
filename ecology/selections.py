"""Selections choose the frames to evict, and may end a run early."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from frame_ecology.configs.components import AgeLayersSettings, CrowdedSettings, TournamentSettings
from frame_ecology.configs.scaling import compute_maturity
from frame_ecology.configs.settings import Settings
from frame_ecology.configs.shared import BarSettings, TopSettings
from frame_ecology.ecology.component import Component
from frame_ecology.ecology.view import PopulationView


class Selection(Component):
    """Chooses the frames to evict. Override `bar` or `evict`. The last frame is never evicted.

    Attributes:
        settled: True ends the run after the current cycle. A selection that can end runs sets it
            to False in its constructor, which adds a `settled` column to `cycles.csv`.
        ranks_ungraded_frames: If False, a spawned frame ranks last until it has been graded.
    """

    settled: bool | None = None
    ranks_ungraded_frames = True

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        return {"ecology.maturity": compute_maturity(settings, observation_dim)}

    def bar(self, population: PopulationView) -> float | None:
        """Compute the eviction threshold, which `cycles.csv` records. It must not modify state.

        Args:
            population: The frames at the end of a cycle.

        Returns:
            The score above which the default `evict` removes a mature frame, or None.
        """
        return None

    def evict(self, population: PopulationView, rng: Generator) -> ArrayLike:
        """Choose the frames to evict. This is called once in each cycle.

        Args:
            population: The F frames at the end of a cycle.
            rng: The generator for any random draws.

        Returns:
            A boolean mask [F], or indices. Immature frames may be included.
        """
        bar = self.bar(population)
        return [] if bar is None else population.mature & (population.scores > bar)

    def reset_convergence(self) -> None:
        """Clear `settled`. This is called after `evict` as long as a world shift is pending."""
        if self.settled:
            self.settled = False


class Crowded(Selection):
    """The default: evicts mature frames above a bar that falls as the population grows.

    Args:
        settings: The run's settings.
        schedule: [cycle, factor] points that replace `ecology.bar_factor`. The factor is
            interpolated linearly between them, and is constant before and after them.
    """

    settings_models = (BarSettings, CrowdedSettings)

    def __init__(self, settings: Settings, schedule: list[list[float]] | None = None) -> None:
        super().__init__(settings)
        self.schedule = schedule

    def bar(self, population: PopulationView) -> float:
        ecology = self.settings.ecology
        excess_count = len(population) - ecology.allowance
        if ecology.nursery:
            excess_count -= ecology.maturity - 2
        if ecology.loosening_bar:
            return ecology.bar * (1 + ecology.crowding * excess_count)
        factor = self._get_bar_factor(population.cycle)
        return factor * ecology.bar / (1 + ecology.crowding * max(0, excess_count))

    def evict(self, population: PopulationView, rng: Generator) -> ArrayLike:
        ecology = self.settings.ecology
        if not ecology.evict_one:
            return super().evict(population, rng)
        worst = population.ranked(population.mature)[-1:]
        return worst[population.scores[worst] + ecology.handicap > self.bar(population)]

    def _get_bar_factor(self, cycle: int) -> float:
        if not self.schedule:
            return self.settings.ecology.bar_factor
        cycles, factors = zip(*self.schedule, strict=True)
        return float(np.interp(cycle, cycles, factors))


class Top(Selection):
    """Keeps the best `search.survivors` frames, and ends the run when they stop improving.

    The run ends after `search.patience` consecutive cycles in which the best score has not fallen
    by the fraction `search.progress`, and no latent dimension is the best for the first time.
    """

    settings_models = (TopSettings,)
    ranks_ungraded_frames = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.settled = False
        self.record = math.inf  # the last score that counted as an improvement
        self.sizes: list[int] = []  # each latent dimension that the best frame has had
        self.stalls = 0  # cycles since the last improvement or new entry in `sizes`

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        return {"ecology.maturity": 1}

    def bar(self, population: PopulationView) -> float:
        """Return the worst score among the best `search.survivors` frames."""
        return float(np.sort(population.scores)[: self.settings.search.survivors][-1])

    def evict(self, population: PopulationView, rng: Generator) -> ArrayLike:
        search = self.settings.search
        score, latent_dim = float(population.scores.min()), int(population.knobs[population.best])
        has_improved = score < self.record * (1 - search.progress)
        self.stalls = 0 if has_improved or latent_dim not in self.sizes else self.stalls + 1
        self.settled = self.stalls >= search.patience
        self.sizes = sorted({*self.sizes, latent_dim})
        if has_improved:
            self.record = score
        return super().evict(population, rng)

    def reset_convergence(self) -> None:
        """Discard the best score too, since scores before and after a shift are not comparable."""
        self.settled, self.record, self.sizes, self.stalls = False, math.inf, [], 0


class Tournament(Selection):
    """Repeatedly samples mature frames and evicts the worst of the sample.

    Args:
        settings: The run's settings.
        k: The number of frames in each sample.
        keep: The number of mature frames at which eviction stops.
    """

    settings_models = (TournamentSettings,)

    def __init__(self, settings: Settings, k: int = 3, keep: int = 8) -> None:
        super().__init__(settings)
        self.k, self.keep = k, keep

    def evict(self, population: PopulationView, rng: Generator) -> ArrayLike:
        remaining = population.ranked(population.mature).tolist()
        evicted = []
        while len(remaining) > self.keep:
            ranks = rng.choice(len(remaining), min(self.k, len(remaining)), replace=False)
            evicted.append(remaining.pop(ranks.max()))
        return evicted


class AgeLayers(Selection):
    """Mature frames compete only with frames of a similar age, which have had similar training.

    This follows Hornby's age-layered population structure (2006).

    Args:
        settings: The run's settings.
        gap: The age range of the first layer, in cycles. It doubles with each further layer.
        layers: The number of layers. The last has no upper age limit.
        keep: The number of frames that survive in each layer.
    """

    settings_models = (AgeLayersSettings,)

    def __init__(self, settings: Settings, gap: int = 25, layers: int = 5, keep: int = 4) -> None:
        super().__init__(settings)
        self.gap, self.layers, self.keep = gap, layers, keep

    def evict(self, population: PopulationView, rng: Generator) -> ArrayLike:
        layer_starts = self.settings.ecology.maturity + self.gap * (2 ** np.arange(self.layers) - 1)
        frame_layers = np.digitize(population.ages, layer_starts)  # 0 for immature frames
        rankings = (population.ranked(frame_layers == layer) for layer in range(1, self.layers + 1))
        return np.concatenate([ranking[self.keep :] for ranking in rankings])
