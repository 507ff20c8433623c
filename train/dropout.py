"""Dropout from random bytes: one draw of the generator serves eight elements, where torch's serves one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Noise(NamedTuple):
    """An element is kept where its byte is at least the threshold."""

    bytes: Tensor
    threshold: Tensor


def draw_noise(shapes: Sequence[Sequence[int]], rate: float, seed: Sequence[int], device: torch.device) -> list[Noise]:
    """A byte can only express multiples of 1/256, so each threshold is rounded up or down at random.

    That makes every element's chance of being dropped exactly `rate`.
    """
    random = np.random.Generator(np.random.SFC64(seed))
    generator = None if device.type == "cpu" else torch.Generator(device).manual_seed(int(random.integers(2**62)))
    drawn = []
    for shape in shapes:
        threshold, count = min(math.floor(256 * rate + random.random()), 255), math.prod(shape)
        if generator is None:
            values = torch.from_numpy(
                random.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count].reshape(shape)
            )
        else:
            values = torch.randint(256, shape, dtype=torch.uint8, device=device, generator=generator)
        drawn.append(Noise(values, torch.full((), threshold, dtype=torch.uint8, device=device)))
    return drawn


def zero_some(states: Tensor, noise: Noise | None) -> Tensor:
    """Dropout without its scale, which the caller applies later to a smaller tensor."""
    if noise is None:
        return states
    if torch.compiler.is_compiling():
        return torch.where(noise.bytes >= noise.threshold, states, 0)
    # Eager kernels that mix dtypes, or that write booleans, are not vectorised.
    keep = torch.ge(noise.bytes, noise.threshold, out=torch.empty_like(noise.bytes))
    return states * keep.to(states.dtype)
