"""Evaluate plans with a model and with the simulator. Shapes are as in `simulator.py`."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from frame_ecology.analysis.auditing.simulator import PlanningProblems, Simulator
from frame_ecology.frames import Frame
from frame_ecology.judge.error import compute_error
from frame_ecology.learners.open_loop import roll_out_latents
from frame_ecology.stats.search_budget import PlanValues
from frame_ecology.types import Array

OBJECTIVES = ("goal", "direction")
PLANS_PER_BATCH = {"cpu": 2**14, "cuda": 2**17}
# Predicts the final observation of each plan, with shape [problems, plans, sensors].
Model = Callable[[PlanningProblems], Tensor]


class PlanEvaluation(NamedTuple):
    values: dict[str, PlanValues]  # The plans' values, keyed by objective name.
    errors: Array  # The error of each predicted final observation, with shape [problems, plans].


def build_planning_model(frame: Frame) -> Model:
    def predict_final_observations(problems: PlanningProblems) -> Tensor:
        problem_count, plan_count, _ = problems.plans.shape
        latents = frame.encoder(problems.observations.clone()).repeat_interleave(plan_count, 0)
        trajectory = roll_out_latents(frame.move, latents, problems.plans.flatten(0, 1).long())
        (final_latents,) = deque(trajectory, maxlen=1)
        return frame.decoder(final_latents).view(problem_count, plan_count, -1)

    return predict_final_observations


@torch.no_grad()
def evaluate_plans(
    model: Model, simulator: Simulator, problems: PlanningProblems
) -> PlanEvaluation:
    reported, realised, errors = [], [], []
    for batch in _split_into_batches(problems):
        predictions, targets = model(batch), simulator(batch)
        reported.append(_compute_objectives(batch, predictions))
        realised.append(_compute_objectives(batch, targets))
        errors.append(compute_error(predictions, targets))
    values = map(PlanValues, _concatenate_batches(reported), _concatenate_batches(realised))
    return PlanEvaluation(dict(zip(OBJECTIVES, values, strict=True)), _concatenate_batches(errors))


def _compute_objectives(problems: PlanningProblems, final_observations: Tensor) -> Tensor:
    """Return the value [2, N, M] of each plan under `OBJECTIVES`. Higher is better."""
    displacements = final_observations - problems.noiseless_observations[:, None]
    progress = (displacements * problems.directions[:, None]).sum(-1)
    return torch.stack([-compute_error(final_observations, problems.goals[:, None]), progress])


def _split_into_batches(problems: PlanningProblems) -> Iterator[PlanningProblems]:
    batch_size = max(1, PLANS_PER_BATCH[problems.plans.device.type] // problems.plans.shape[1])
    batches = zip(*(field.split(batch_size) for field in problems), strict=True)
    return map(PlanningProblems._make, batches)


def _concatenate_batches(batches: list[Tensor]) -> Array:
    return torch.cat(batches, -2).cpu().double().numpy()
