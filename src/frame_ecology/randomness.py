"""Random generators that are determined by a seed, a purpose string and an index."""

import math
import struct
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def create_rng(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Equivalent to `SeedSequence(seed, spawn_key=(crc32(purpose), index))`, but faster."""
    entropy = struct.pack("<Q8xII", seed, zlib.crc32(purpose.encode()), index)
    return np.random.Generator(np.random.PCG64(np.frombuffer(entropy, "<u4")))


def draw_normal(
    rng: np.random.Generator, shape: Sequence[int], device: torch.device | None = None
) -> Tensor:
    """Sample N(0, 1) by the inverse CDF; uniform draws cost a sixth of NumPy's normal draws."""
    uniform = rng.random(shape, np.float32)
    uniform *= 2
    # Shift [0, 2) to the open interval (-1, 1), because erfinv is infinite at -1 and 1.
    uniform -= 1 - 2**-24
    if device is not None and device.type != "cpu":
        return torch.from_numpy(uniform).to(device, non_blocking=True).erfinv_().mul_(math.sqrt(2))
    draws = torch.from_numpy(uniform).erfinv_()
    # `draws` shares its buffer with `uniform`, and NumPy multiplies faster than torch.
    uniform *= math.sqrt(2)
    return draws
