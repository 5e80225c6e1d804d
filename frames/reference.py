"""The training step in plain autograd and `torch.optim`, on the user's own module.

It shares no code with the back ends, which `backends/verification.py` compares with it.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from frame_ecology.frames import noise
from frame_ecology.frames.frame import Frame, copy_saved_tensors
from frame_ecology.types import StepBatch

# From zero moments, Adam's update is the sign of the gradient, which amplifies rounding errors and
# hides a wrong scale. So the reference and the back end start at this step, with second moments 1.
ADAM_START_STEP = 1000
ADAM_BETAS = 0.9, 0.999


class TrainingOptions(NamedTuple):
    optimizer: str
    weight_decay: float
    loss: str
    peek: bool
    norm_limits: dict[str, float]  # the maximum Frobenius norm, by `state_dict` name


class Optimizer:
    """Uses the functional API, since `torch.optim.Optimizer` imports `torch._dynamo` (slow)."""

    def __init__(self, frame: Frame, name: str, weight_decay: float) -> None:
        self.frame, self.name, self.weight_decay = frame, name, weight_decay
        self.states: dict[Tensor, list[Tensor]] = {}  # first moment, second moment, step count

    def minimize_loss(self, loss: Tensor, rate: float) -> None:
        """Take one step for each parameter that `loss` depends on, with clipped gradients."""
        self.frame.zero_grad()
        if loss.requires_grad:
            loss.backward()
        for parameter in self.frame.parameters():
            if parameter.grad is not None:
                self._update_parameter(parameter, parameter.grad.clamp(-1, 1), rate)

    @torch.no_grad()
    def _update_parameter(self, parameter: Tensor, gradient: Tensor, rate: float) -> None:
        if parameter not in self.states:
            moments = torch.zeros_like(parameter), torch.ones_like(parameter)
            self.states[parameter] = [*moments, torch.tensor(float(ADAM_START_STEP))]
        first, second, step_count = self.states[parameter]
        if self.name in ("adam", "adamw"):
            adam(
                [parameter], [gradient], [first], [second], [], [step_count],
                foreach=False, amsgrad=False, beta1=ADAM_BETAS[0], beta2=ADAM_BETAS[1],
                lr=rate, weight_decay=self.weight_decay, eps=1e-8, maximize=False,
                decoupled_weight_decay=self.name == "adamw",
            )  # fmt: skip
        else:
            sgd(
                [parameter], [gradient], [first],
                foreach=False, momentum=0.9 if self.name == "momentum" else 0, dampening=0,
                lr=rate, weight_decay=self.weight_decay, nesterov=False, maximize=False,
            )  # fmt: skip


@torch.enable_grad()
def train_episode(
    frame: Frame, batch: StepBatch, noise_key: int, options: TrainingOptions
) -> tuple[Tensor, Tensor]:
    """Train `frame` in place on one episode of T observations, with `frames.gate` disabled.

    Returns:
        The reconstructions [T, O] and the predictions [T - 1, O].
    """
    optimizer = Optimizer(frame, options.optimizer, options.weight_decay)
    reconstructions, predictions = [], []
    state = frame.state_dict()
    for name, limit in options.norm_limits.items():
        state[name].mul_((limit / state[name].norm()).clamp(max=1))

    def get_observation(index: int) -> Tensor:
        return batch.observations[index, None].clone()  # A network may work in place.

    def compute_loss(output: Tensor, target: Tensor) -> Tensor:
        if options.loss == "huber":
            return functional.huber_loss(output, target, reduction="sum")
        return (output - target).square().sum() / 2

    def train_step(index: int, action: Tensor, rate: float) -> None:
        with copy_saved_tensors():
            reconstruction = frame.decoder(frame.encoder(get_observation(index)))
        reconstructions.append(reconstruction.detach())
        if frame.has_single_loss:
            if index:
                step_key = torch.tensor(noise.compute_step_keys(noise_key, index))
                with copy_saved_tensors(), noise.KeyedNoise(step_key):
                    transition = get_observation(index - 1), action, get_observation(index)
                    loss = frame.compute_loss(*transition)
                optimizer.minimize_loss(loss.sum(), rate)
            return
        optimizer.minimize_loss(compute_loss(reconstruction, get_observation(index)), rate)
        if index:
            previous, target = (
                frame.encoder(get_observation(row)).detach() for row in (index - 1, index)
            )
            with copy_saved_tensors():
                predicted_latent = frame.move(previous, action)
            optimizer.minimize_loss(compute_loss(predicted_latent, target), rate)

    for index, rate in enumerate(batch.rates.tolist()):
        action = torch.tensor([batch.actions[index]])
        if options.peek:
            train_step(index, action, rate)
        if index:
            predictions.append(frame(get_observation(index - 1), action).detach())
        if not options.peek:
            train_step(index, action, rate)
    return torch.cat(reconstructions), torch.cat(predictions)
