"""The snapshot of the population that components and metrics receive."""

import numpy as np

from frame_ecology.ecology.population import Population
from frame_ecology.frames import Backend, Frame
from frame_ecology.frames.graph import OpGraph
from frame_ecology.types import Array


class PopulationView:
    """A copy of the population's state. Modifying it does not affect the run.

    Each array has one entry for each of the F living frames, in order of birth.

    Attributes:
        cycle: The current cycle, which is 0 during the warm-up.
        numbers: The frames' permanent ids, as in the `frame` column of `frames.csv`, [F].
        knobs: Their latent dimensions, [F].
        ages: Their ages in cycles, [F].
        errors: Their average reconstruction error and prediction error, [F, 2].
        mature: Whether their age is at least `ecology.maturity`, [F].
        scores: Their scores, [F]. Lower is better, and a diverged frame's is infinite.
        max_latent_dim: The largest latent dimension that the architecture can use.
    """

    def __init__(self, population: Population, backend: Backend) -> None:
        members = population.members
        self.cycle: int = population.counters.cycle
        self.numbers: Array = members["number"].copy()
        self.knobs: Array = members["knobs"].copy()
        self.ages: Array = members["age"].copy()
        self.errors: Array = members["averages"].copy()
        self.mature: Array = population.get_mature_mask()
        self.scores: Array = population.get_scores().copy()
        self.max_latent_dim = backend.spec.max_latent_dim
        self._packed, self._backend = list(population.packed), backend
        self._frames: dict[int, Frame] = {}

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def best(self) -> int:
        """The index of the frame with the lowest score. The older frame wins a tie."""
        return int(self.scores.argmin())

    def ranked(self, mask: Array | None = None) -> Array:
        """Sort frames by score.

        Args:
            mask: A boolean mask [F] of the frames to include. By default, all are included.

        Returns:
            The indices of those frames, best first.
        """
        order = np.argsort(self.scores, kind="stable")
        return order if mask is None else order[mask[order]]

    def frame(self, index: int) -> Frame:
        """Copy one frame.

        Args:
            index: The frame's index in the arrays, which is not its entry in `numbers`.

        Returns:
            A module on the CPU, with `requires_grad` off.
        """
        if index not in self._frames:
            frame = self._backend.build_module(self._packed[index])
            self._frames[index] = frame.requires_grad_(False)
        return self._frames[index]

    def get_graph(self, index: int) -> OpGraph:
        """Return the traced operations of the networks of the frame at `index`."""
        return self._backend.spec.trace_graph(self._packed[index].latent_dim)
