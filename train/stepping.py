"""One optimiser step, over as many micro-batches and processes as it takes."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from lookonce.train.examples import Example
from lookonce.train.settings import TrainSettings

_WARM_UP_SHARE = 0.05
Split = Callable[[Sequence[Example]], list[Sequence[Example]]]


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def make_optimizer(model: nn.Module, lr: float = 0.0) -> torch.optim.AdamW:
    return torch.optim.AdamW(trainable(model).values(), lr=lr, weight_decay=0.01, fused=True)


def learning_rate(step: int, total: int, settings: TrainSettings) -> float:
    """For the step numbered from 0."""
    assert settings.lr is not None
    if settings.schedule == "constant":
        return settings.lr
    warm_up = max(round(_WARM_UP_SHARE * total), 1)
    return settings.lr * min((step + 1) / warm_up, (total - step) / (total - warm_up + 1))


def pass_seed(step_seed: Sequence[int], process: int = 0, part: int = 1) -> int:
    return int(np.random.default_rng([*step_seed, process, part]).integers(2**62))


def take_step(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    batch: Sequence[Example],
    seed: Sequence[int],
    split: Split = lambda examples: [examples],
    process: int = 0,
    processes: int = 1,
) -> Tensor:
    """Returns the loss per answer token, as its mean over the processes will give it. Nothing waits for the device.

    Every part is divided by the whole batch's token count, so the gradient does not depend on how it is shared out.
    """
    scale = processes / sum(example.expected_tokens for example in batch)
    # A process with no example must still join in the exchange of gradients.
    share = batch[process::processes] or [replace(batch[0], weights=(0.0,) * len(batch[0].weights))]
    parts, losses = split(share), []
    for number, part in enumerate(parts, 1):
        with model.no_sync() if processes > 1 and number < len(parts) else nullcontext():  # type: ignore[operator]
            loss = scale * model(part, pass_seed(seed, process, number))
            loss.backward()
        losses.append(loss.detach())
    optimizer.step()
    optimizer.zero_grad()
    return torch.stack(losses).sum()
