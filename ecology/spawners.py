"""Spawners choose the latent dimensions and initial weights of new frames."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from numpy.random import Generator
from torch import Tensor, nn

from frame_ecology.configs.components import InheritingSettings
from frame_ecology.configs.sections import ComponentSettings
from frame_ecology.configs.settings import Settings
from frame_ecology.configs.shared import InheritanceSettings, LeapSettings, ProposalSettings
from frame_ecology.ecology import proposals
from frame_ecology.ecology.component import Component
from frame_ecology.ecology.import_utils import import_object
from frame_ecology.ecology.view import PopulationView
from frame_ecology.errors import Refused
from frame_ecology.frames import Frame
from frame_ecology.frames.inheritance import inherit_from_parent
from frame_ecology.frames.structure import (
    FreezeRecorder,
    find_difference,
    get_structure,
    list_trainable_names,
)
from frame_ecology.frames.tensor_validation import find_tensor_error
from frame_ecology.types import Array


class Spawner(Component):
    """Creates frames. Override `sizes` for their latent dimensions, `inherit` for their weights."""

    settings_models: ClassVar[Sequence[type[ComponentSettings]]] = (ProposalSettings, LeapSettings)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        name = settings.ecology.proposal
        self.propose: Callable[[int, Generator], int] = (
            import_object("ecology.proposal", name) if "." in name else getattr(proposals, name)
        )

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        if settings.ecology.neighbours:
            return {"ecology.proposal": "leaping"}
        # The chapter selects `ecology.proposal` by the world's true latent dimension.
        true_dim = settings.world.get("knobs")
        return {"ecology.proposal": "climbing" if true_dim and true_dim >= 20 else "nearby"}

    def founders(self, population: PopulationView) -> list[int]:
        """Choose the initial frames. By default there are none unless `ecology.founders` is set.

        Args:
            population: The empty population, which provides `max_latent_dim`.

        Returns:
            The latent dimension of each frame to create, with random weights, before the warm-up.
        """
        if not self.settings.ecology.founders:
            return []
        maximum = population.max_latent_dim
        return [maximum >> shift for shift in range(maximum.bit_length())]

    def sizes(self, population: PopulationView, rng: Generator) -> list[int]:
        """Choose the frames to spawn at the end of a cycle.

        Args:
            population: The frames that survived this cycle's eviction.
            rng: The generator for any random draws.

        Returns:
            The latent dimension of each new frame, a positive integer. The list may be empty.
        """
        best_dim = int(population.knobs[population.best])
        if not self.settings.ecology.neighbours:
            return [self.propose(best_dim, rng)]
        proposed = [self.propose(best_dim, rng) for _ in range(self.settings.search.leaps)]
        candidates = [best_dim - 1, best_dim + 1, *proposed]
        clipped = {min(max(1, dim), population.max_latent_dim) for dim in candidates}
        return sorted(clipped - {best_dim})

    def inherit(
        self, child: Frame, population: PopulationView, readings: Tensor, rng: Generator
    ) -> None:
        """Initialise a spawned frame by modifying its weights in place. By default, do nothing.

        Args:
            child: The new frame, with random weights. Any change other than to the values in its
                `state_dict` is refused.
            population: The frames that survived this cycle's eviction.
            readings: Observations that those frames have trained on, on the CPU, [S, O].
            rng: The generator for any random draws.
        """


class Fresh(Spawner):
    """The default: every spawned frame starts from random weights."""


class Inheriting(Spawner):
    """A spawned frame starts from the best frame's weights, with dimensions removed or added.

    Args:
        settings: The run's settings.
        mutation: The scale of the noise added to the weights, relative to a random initialisation.
    """

    learner = "one_step"
    settings_models = (ProposalSettings, LeapSettings, InheritanceSettings, InheritingSettings)

    def __init__(self, settings: Settings, mutation: float = 0.0) -> None:
        super().__init__(settings)
        self.mutation = mutation

    @torch.no_grad()
    def inherit(
        self, child: Frame, population: PopulationView, readings: Tensor, rng: Generator
    ) -> None:
        if not self.settings.search.inherit:
            return
        # The child's random initial weights serve as noise that is scaled to suit each layer.
        mutated = list(child.parameters()) if self.mutation else []
        mutations = [self.mutation * weight for weight in mutated]
        parent = population.best
        inherit_from_parent(child, population.frame(parent), population.get_graph(parent), readings)
        for weight, mutation in zip(mutated, mutations, strict=True):
            weight.add_(mutation)


def inherit_weights(
    spawner: Spawner, child: Frame, population: PopulationView, observations: Tensor, rng: Generator
) -> Array:
    """Call `spawner.inherit` on the frozen `child`, and return the child's flat weights.

    Raises:
        Refused: If `inherit` changed anything else, which the population could not store.
    """
    trainable_names = list_trainable_names(child)
    child.requires_grad_(False)
    inherit_method: Callable[..., Any] = spawner.inherit
    if type(spawner).inherit.__module__.startswith("frame_ecology."):
        inherit_method(child, population, observations, rng)
        return child.flatten_weights()

    original_structure = get_structure(child)
    with FreezeRecorder() as frozen:
        result = inherit_method(child, population, observations, rng)
    name = f"{type(spawner).__name__}.inherit"
    if isinstance(result, nn.Module) and result is not child:
        raise Refused(f"{name} returned a module, which is not used; change `child` in place")
    difference = find_difference(original_structure, get_structure(child))
    for key, parameter in child.named_parameters():
        if parameter in frozen.tensors if key in trainable_names else parameter.requires_grad:
            difference = difference or f"requires_grad of {key}"
    if difference:
        cause = f"{name} changed {difference}, but a child keeps only the values in its state_dict"
        raise Refused(
            f"{cause}; make that change in the frame's class, or store the value in a buffer"
        )
    if error := find_tensor_error(child):
        raise Refused(f"after {name}, the child {error}")
    return child.flatten_weights()
