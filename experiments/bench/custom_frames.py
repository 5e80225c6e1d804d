"""Frames with gates, recurrence, embeddings and tied weights, as a user would write them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from frame_ecology.frames import Frame

EMBEDDING_DIM = 8


class SwiGlu(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.gate, self.value = nn.Linear(inputs, hidden), nn.Linear(inputs, hidden)
        self.output = nn.Linear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(functional.silu(self.gate(x)) * self.value(x))


class SwiGluFrame(Frame):
    def net(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        return SwiGlu(inputs, hidden, outputs)


class GruFrame(Frame):
    """The latent is the state of a GRU cell, whose input is the one-hot action."""

    def __init__(self, sensors: int, knobs: int, hidden: int, actions: int) -> None:
        super().__init__(sensors, knobs, hidden, 0)
        self.cell = nn.GRUCell(actions, knobs)

    def move(self, poses: Tensor, actions: Tensor) -> Tensor:
        inputs = functional.one_hot(actions.flatten(), self.action_count).to(poses.dtype)
        return self.cell(inputs, poses.reshape(-1, self.knobs)).view(poses.shape)


class EmbeddingFrame(Frame):
    """One dynamics network serves all actions."""

    def __init__(self, sensors: int, knobs: int, hidden: int, actions: int) -> None:
        super().__init__(sensors, knobs, hidden, 0)
        self.embedding = nn.Embedding(actions, EMBEDDING_DIM)
        self.transition = self.net(knobs + EMBEDDING_DIM, hidden, knobs)

    def move(self, poses: Tensor, actions: Tensor) -> Tensor:
        return self.transition(torch.cat([poses, self.embedding(actions)], -1))


class TransposedLinear(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, nn.Parameter(torch.zeros(layer.in_features))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.t(), self.bias)


class TiedFrame(Frame):
    """The decoder's matrices are the transposes of the encoder's."""

    def __init__(self, sensors: int, knobs: int, hidden: int, actions: int) -> None:
        super().__init__(sensors, knobs, hidden, actions)
        first, last = nn.Linear(sensors, hidden), nn.Linear(hidden, knobs)
        self.encoder = nn.Sequential(first, nn.Tanh(), last)
        self.decoder = nn.Sequential(TransposedLinear(last), nn.Tanh(), TransposedLinear(first))
