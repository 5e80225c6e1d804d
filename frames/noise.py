"""Counter-based noise for `torch.randn_like` in a loss, which all back ends draw alike.

An element depends on the frame's key for a batch, the step in that batch, the index of the draw in
the step, and the element's index. So there is no generator state to checkpoint.
"""

import math
import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def hash_integer(x: Any) -> Any:
    """Mix the low 32 bits of an int64 scalar, array or tensor. No product overflows.

    The kernels compile this function, so it has only literals and operators.
    """
    x = x & 0xFFFFFFFF
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    x = ((x ^ (x >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return x ^ (x >> 15)


def compute_noise_keys(frame_numbers: Any, batch_key: tuple[int, ...]) -> Any:
    batch_hash = zlib.crc32(np.array(batch_key, "<u8").tobytes())
    return hash_integer(hash_integer(frame_numbers) + batch_hash)


def compute_step_keys(noise_keys: Any, step_indices: Any) -> Any:
    return hash_integer(noise_keys + hash_integer(step_indices))


def draw_uniform(step_key: Tensor, draw_index: int, count: int) -> Tensor:
    """Return `count` float32 numbers in (-1, 1), for an int64 scalar `step_key`."""
    counters = hash_integer(step_key + draw_index) + torch.arange(count, device=step_key.device)
    return (2 * (hash_integer(counters) >> 9) + (1 - 2**23)).float() * 2.0**-23


class KeyedNoise(TorchFunctionMode):
    """Replaces `torch.randn_like` for one step of one frame, in this thread only."""

    def __init__(self, step_key: Tensor) -> None:
        super().__init__()
        self.step_key, self.draw_count = step_key, 0

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not torch.randn_like:
            return function(*args, **(kwargs or {}))
        like = torch.empty_like(*args, **(kwargs or {}))
        uniform = draw_uniform(self.step_key, self.draw_count, like.numel())
        self.draw_count += 1
        return (math.sqrt(2) * uniform.erfinv()).view(like.shape).to(like.dtype)
