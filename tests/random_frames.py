"""Frames whose networks and losses are random graphs over all that the tracer supports."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from frame_ecology.frames import Frame, FrameSpec

# All are smooth where float32 could round across a kink, and bounded or slowly growing.
UNARY = [
    torch.tanh,
    torch.sigmoid,
    functional.silu,
    functional.softplus,
    lambda x: (x.square() + 2).log(),
    lambda x: (x**2 + 0.5).sqrt(),
    lambda x: (-x * x).exp(),
    lambda x: 1 - x.clamp(-0.7, 0.9),
    lambda x: x - x.mean(-1, keepdim=True) / 2,
    lambda x: x / (x.norm(dim=-1, keepdim=True) + 1),
    lambda x: x + 0.5 * x.detach(),
    lambda x: functional.rms_norm(x, x.shape[-1:], eps=0.1),
]
BINARY = [
    torch.add,
    torch.sub,
    lambda x, y: x * y.tanh(),
    lambda x, y: x / (1 + y * y),
    torch.maximum,
    lambda x, y: x * y[..., :1].sigmoid(),
    lambda x, y: torch.cat([y[..., 2:], x[..., :2]], -1),
]
ERRORS = [
    lambda x, y: (x - y).square().sum(-1) / 2,
    lambda x, y: functional.mse_loss(x, y.detach(), reduction="none").mean(-1),
    lambda x, y: functional.huber_loss(x, y, reduction="none", delta=0.3).sum(-1),
    lambda x, y: (x - y).norm(dim=-1),
    lambda x, y: -functional.cosine_similarity(x + 1, y + 1, dim=-1),
]


class RandomNetwork(nn.Module):
    """Each step applies a random operation to two earlier values of the hidden width."""

    def __init__(self, inputs, hidden, outputs, rng):
        super().__init__()
        self.first, self.last = nn.Linear(inputs, hidden), nn.Linear(hidden, outputs)
        self.shared = nn.Linear(hidden, hidden, bias=bool(rng.integers(2)))
        self.gain = nn.Parameter(torch.linspace(0.5, 1.5, hidden))
        self.last.bias.requires_grad_(bool(rng.integers(3)))
        self.steps = [(*rng.integers(99, size=2), rng.integers(count)) for count in range(1, 4)]

    def forward(self, x):
        values = [self.first(x)]
        for family, choice, other in self.steps:
            x, y = values[-1], values[other]
            match family % 5:
                case 0:
                    values.append(UNARY[choice % len(UNARY)](x))
                case 1:
                    values.append(BINARY[choice % len(BINARY)](x, y.tanh() / 2))
                case 2:
                    values.append(self.shared(x.tanh()) + y)
                case 3:
                    values.append(x.tanh() @ self.shared.weight)
                case 4:
                    values.append(UNARY[choice % len(UNARY)](x * self.gain) - y)
        return self.last(values[-1] + values[0] / 2)  # The sum keeps the output well conditioned.


class RandomFrame(Frame):
    def __init__(self, sensors, knobs, hidden, actions, seed):
        self.seed = seed
        super().__init__(sensors, knobs, hidden, actions)
        self.embedding = nn.Embedding(actions, knobs)
        self.uses_embedding = seed % 3 == 0

    def make_encoder(self, *sizes):
        return RandomNetwork(*sizes, np.random.default_rng([self.seed, 0]))

    def make_decoder(self, *sizes):
        return RandomNetwork(*sizes, np.random.default_rng([self.seed, 1]))

    def make_dynamics(self, *sizes):
        return RandomNetwork(*sizes, np.random.default_rng([self.seed, 2]))

    def move(self, poses, actions):
        if self.uses_embedding:
            return self.dynamics[0](poses * self.embedding(actions).sigmoid())
        return super().move(poses, actions) * (1 + actions[..., None]) / 2


class RandomLossFrame(RandomFrame):
    def compute_loss(self, previous_observation, action, observation):
        rng = np.random.default_rng([self.seed, 3])
        first, second, third = (ERRORS[index] for index in rng.integers(len(ERRORS), size=3))
        latent = self.encoder(observation)
        predicted = self.move(self.encoder(previous_observation), action)
        if rng.integers(2):
            predicted = predicted + 0.3 * latent.sigmoid() * torch.randn_like(latent)
        loss = first(self.decoder(predicted), observation) + 0.5 * second(predicted, latent)
        return loss + third(self.decoder(latent), observation) if rng.integers(2) else loss


def draw_case(seed):
    """Return a spec, back end options and a latent dimension. One in four has no custom loss."""
    rng = np.random.default_rng(seed)
    frame_class = RandomLossFrame if seed % 4 else RandomFrame
    sizes = int(rng.integers(2, 30)), int(rng.choice([5, 16, 21, 70])), 3
    spec = FrameSpec(*sizes, frame_class=frame_class, extra_kwargs={"seed": seed})
    optimizer = str(rng.choice(["sgd", "sgd", "momentum", "adamw"]))
    options = {"gate": 1e9, "optimizer": optimizer, "weight_decay": float(rng.choice([0, 0.1]))}
    return spec, options, int(rng.integers(2, 20))
