"""The default initialization of `nn.Linear` layers, and detection of a class's custom one."""

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from frame_ecology.frames.graph import OpGraph
from frame_ecology.types import Array

# LayerNorm gives the hidden units unit variance. Without smaller output layers, an untrained
# frame's reconstruction error would exceed `frames.gate`, and the frame would never be updated.
LAYER_NORM_OUTPUT_SCALE = 0.2


def compute_layer_stds(graph: OpGraph, weight_std: float) -> dict[str, float]:
    """Return the standard deviation of each linear op's initial weight, by `state_dict` key."""
    stds = {}
    for net in graph.nets:
        input_layers = net.first_layers()
        for op in net.ops:
            if op.kind != "linear" or not op.weight:
                continue
            fan_in = net.get_width(op.inputs[0])
            if op not in input_layers:
                stds[op.weight] = weight_std * math.sqrt(12 / fan_in)
            elif net is graph.encoder:
                stds[op.weight] = weight_std * math.sqrt(10 / fan_in)
            else:
                stds[op.weight] = weight_std
        if any(op.kind == "layer_norm" for op in net.ops):
            for value in net.find_output_layers():
                stds[str(net.ops[value - 1].weight)] *= LAYER_NORM_OUTPUT_SCALE
    return stds


@functools.lru_cache(maxsize=64)
def compute_flat_stds(graph: OpGraph, weight_std: float) -> Array:
    """Return the standard deviation of each element of the flat weights. It is 0 for biases."""
    layer_stds, sizes = compute_layer_stds(graph, weight_std), graph.sizes
    stds = np.array([layer_stds.get(name, 0) for name in sizes], np.float32)
    return np.repeat(stds, list(sizes.values()))


class DefaultInitRecorder(TorchFunctionMode):
    """Records the values that `nn.Linear.reset_parameters` assigns while a module is built."""

    def __init__(self) -> None:
        super().__init__()
        self.defaults: dict[Tensor, Tensor] = {}

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in (nn.init.kaiming_uniform_, nn.init.uniform_):
            self.defaults.setdefault(result, result.detach().clone())
        return result

    def find_default_parameters(self, module: nn.Module) -> set[Tensor]:
        """Return the `nn.Linear` parameters that still have torch's default initialization."""
        return {
            parameter
            for layer in module.modules()
            if getattr(type(layer), "reset_parameters", None) is nn.Linear.reset_parameters
            for parameter in layer.parameters()
            if parameter in self.defaults and torch.equal(parameter, self.defaults[parameter])
        }
