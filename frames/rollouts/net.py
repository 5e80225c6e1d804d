"""The encoder, decoder or dynamics network of a roll-out frame."""

import torch
from torch import Tensor, nn

from frame_ecology.types import Array


class Net(nn.Module):
    """The sum of a network that a `Frame` class builds and a linear skip connection.

    `nonlinear` must begin and end with distinct `nn.Linear` layers, which `validation` checks.
    """

    def __init__(self, input_dim: int, nonlinear: nn.Module, output_dim: int) -> None:
        super().__init__()
        self.nonlinear, self.linear = nonlinear, nn.Linear(input_dim, output_dim, bias=False)
        self.layers = tuple(layer for layer in nonlinear.modules() if isinstance(layer, nn.Linear))

    @property
    def matrix(self) -> Tensor:
        """The weight of the skip connection, [output_dim, input_dim]."""
        return self.linear.weight

    @property
    def offset(self) -> Tensor:
        return self.layers[-1].bias

    def forward(self, x: Tensor) -> Tensor:
        return self.nonlinear(x) + self.linear(x)

    def fold_input_transform(self, matrix: Array, offset: Array) -> None:
        """Change the weights in place from those of f(x) to those of f(matrix @ x + offset)."""
        input_layer, device = self.layers[0], self.matrix.device
        for weight, bias in (input_layer.weight, input_layer.bias), (self.matrix, self.offset):
            bias.add_((weight.double() @ torch.tensor(offset, device=device)).float())
            weight.copy_(weight.double() @ torch.tensor(matrix, device=device))
