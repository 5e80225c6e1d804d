"""Sample planning problems from a simulated world, and execute plans in it.

N counts problems (the command's scenes), M the plans per problem, H the actions per plan, and O the
sensors. Observations are scaled as in training.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.types import Scale
from frame_ecology.worlds import Simulated


class PlanningProblems(NamedTuple):
    states: Tensor  # The initial states, with shape [problems, state_dim].
    observations: Tensor  # The planner's noisy input, with shape [problems, sensors].
    noiseless_observations: Tensor  # Shape [problems, sensors].
    # The final observation of a separate random plan, with shape [problems, sensors].
    goals: Tensor
    directions: Tensor  # Unit vectors in observation space, with shape [problems, sensors].
    plans: Tensor  # Action indices, with shape [problems, plans, horizon].


@dataclass(frozen=True)
class Simulator:
    """A world that can be reset to any state. As a `planner.Model`, it has zero error."""

    world: Simulated
    scale: Scale

    def sample_problems(
        self, count: int, plan_count: int, horizon: int, rng: Generator
    ) -> PlanningProblems:
        """Each initial state is from the first half of an episode of random actions."""
        world = self.world

        def sample_actions(*shape: int) -> Tensor:
            return world.tensor(rng.integers(world.actions, size=shape, dtype=np.int16))

        trajectories = world.simulate_trajectories(
            world.start(count, rng), sample_actions(count, world.length // 2).long()
        )
        steps = world.tensor(rng.integers(trajectories.shape[1], size=count))
        states = trajectories[torch.arange(count), steps]
        noiseless = world.sense(states)
        goals = self._execute_plans(states, sample_actions(count, horizon))
        directions = world.tensor(rng.standard_normal(noiseless.shape))
        return PlanningProblems(
            states=states,
            observations=self.scale.apply(world.add_observation_noise(noiseless, rng)),
            noiseless_observations=self.scale.apply(noiseless),
            goals=goals,
            directions=torch.nn.functional.normalize(directions),
            plans=sample_actions(count, plan_count, horizon),
        )

    def __call__(self, problems: PlanningProblems) -> Tensor:
        """Return the final observation [N, M, O] of each plan."""
        count, plan_count, _ = problems.plans.shape
        states = problems.states.repeat_interleave(plan_count, 0)
        return self._execute_plans(states, problems.plans.flatten(0, 1)).view(count, plan_count, -1)

    def _execute_plans(self, states: Tensor, plans: Tensor) -> Tensor:
        final_states = self.world.simulate_trajectories(states, plans.long())[:, -1]
        return self.scale.apply(self.world.sense(final_states))
