"""Dropout. On a processor it is drawn as random bytes: one draw serves eight elements, where torch's serves one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Noise(NamedTuple):
    """An element is kept where its byte is at least the threshold, or without one, where it is true."""

    bytes: Tensor
    threshold: Tensor | None


def seed_device(seed: int, device: torch.device) -> None:
    """A GPU draws from torch's own generator, whose seed a CUDA graph reads afresh each time that it is replayed."""
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type != "cpu":
        torch.manual_seed(seed)


def draw_noise(shapes: Sequence[Sequence[int]], rate: float, seed: Sequence[int], device: torch.device) -> list[Noise]:
    """A byte can only express multiples of 1/256, so each threshold is rounded up or down at random.

    That makes every element's chance of being dropped exactly `rate`. `seed` is for a processor only.
    """
    if device.type != "cpu":
        return [Noise(torch.empty(size, dtype=torch.bool, device=device).bernoulli_(1 - rate), None) for size in shapes]
    random, drawn = np.random.Generator(np.random.SFC64(seed)), []
    for shape in shapes:
        threshold, count = min(math.floor(256 * rate + random.random()), 255), math.prod(shape)
        values = random.bit_generator.random_raw(-(-count // 8)).view(np.uint8)[:count].reshape(shape)
        drawn.append(Noise(torch.from_numpy(values), torch.tensor(threshold, dtype=torch.uint8)))
    return drawn


def zero_some(states: Tensor, noise: Noise | None) -> Tensor:
    """Dropout without its scale, which the caller applies later to a smaller tensor."""
    if noise is None:
        return states
    if noise.threshold is None:
        return states * noise.bytes
    if torch.compiler.is_compiling():
        return torch.where(noise.bytes >= noise.threshold, states, 0)
    # Eager kernels that mix dtypes, or that write booleans, are not vectorised.
    keep = torch.ge(noise.bytes, noise.threshold, out=torch.empty_like(noise.bytes))
    return states * keep.to(states.dtype)
