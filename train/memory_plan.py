"""Choosing micro-batches and checkpointing so that every step fits the budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lookonce.store.errors import LookonceError
from lookonce.train.budget import Budget, gigabytes
from lookonce.train.examples import Example
from lookonce.train.reader import Reader
from lookonce.train.runs import Run
from lookonce.train.stepping import trainable

# A pass holds more than it saves for the backward pass: gradients in flight, and the allocator's gaps.
_OVERHEAD = 1.4
_SPARE_BYTES = 150e6
_TOKEN = 5  # any ordinary one will do for a probe


@dataclass(frozen=True)
class Plan:
    checkpointing: bool
    base: float  # bytes in use whatever the micro-batch
    per_source: float  # bytes for each cell that `Reader.cells` counts
    per_target: float
    limit: float

    def need(self, reader: Reader, examples: Sequence[Example]) -> float:
        sources, targets = reader.cells(examples)
        return self.base + sources * self.per_source + targets * self.per_target

    def split(self, reader: Reader, batch: Sequence[Example]) -> list[Sequence[Example]]:
        """The fewest even parts that fit."""
        for count in range(1, len(batch) + 1):
            parts = [batch[start::count] for start in range(count)]
            if all(self.need(reader, part) <= self.limit for part in parts):
                break
        return parts


def refuse_if_hopeless(run: Run, weights: int, budget: Budget) -> None:
    """Before loading. A weight that learns takes 16 bytes: itself, its gradient and AdamW's two averages."""
    each = 16 if not run.settings.lora else 2 if run.precision == "bf16" else 4
    if (need := budget.used() + each * weights) > budget.limit:
        raise _does_not_fit(run, f"more than {gigabytes(need)}", budget)


def _does_not_fit(run: Run, need: str, budget: Budget) -> LookonceError:
    cure = "--lora 16, which needs no gradients or optimiser state for the model's own weights"
    if run.settings.lora:
        cure = (
            "--precision bf16, which halves the frozen weights" if run.precision == "fp32" else "a lower --max-tokens"
        )
    return LookonceError(
        f"Training {run.settings.model} needs {need} even one question at a time, and has {gigabytes(budget.limit)}. "
        f"Give it more (free some memory, or raise --max-memory), choose a smaller --model, or use {cure}."
    )


def make_plan(run: Run, reader: Reader, hardest: Sequence[Example], budget: Budget) -> Plan:
    """`hardest` is a batch that no real one exceeds. Checkpointing costs a third more work, so it comes last."""
    sizes = [weight.nbytes for weight in trainable(reader).values()]
    # The largest gradient exists up to three times while it is summed.
    base = budget.used() + 3 * sum(sizes) + 2 * max(sizes) + _SPARE_BYTES

    def plan_for(checkpointing: bool, costs: np.ndarray) -> Plan:
        fixed, per_source, per_target = costs.tolist()
        return Plan(checkpointing, base + fixed, _OVERHEAD * per_source, _OVERHEAD * per_target, budget.limit)

    stored = _probe(reader, len(hardest[0].source), checkpointing=False)
    plan = plan_for(False, stored)
    if plan.need(reader, hardest[:1]) > budget.limit:
        # The layer that is being recomputed is held whole.
        plan = plan_for(True, _probe(reader, len(hardest[0].source), checkpointing=True) + stored / reader.depth)
    reader.configure(checkpointing=plan.checkpointing, sparse=False)
    while (need := plan.need(reader, hardest[:1])) <= plan.limit:
        part = max(plan.split(reader, hardest), key=lambda part: plan.need(reader, part))
        if plan.need(reader, part) - base < (budget.limit - base) / 4 or _fits(reader, part, budget):
            return plan
        plan = replace(plan, per_source=1.5 * plan.per_source, per_target=1.5 * plan.per_target)
    raise _does_not_fit(run, f"about {gigabytes(need + 0.05e9)}", budget)


def _probe(reader: Reader, length: int, checkpointing: bool) -> np.ndarray:
    """Bytes saved for the backward pass: fixed, per source cell and per target cell, from three small passes."""
    reader.configure(checkpointing=checkpointing, sparse=False)  # a layer may turn dense as it learns
    source = np.full(16 * math.ceil(length / 16), _TOKEN)  # whole multiples, so that packing adds no filler
    few, many = (Example(source, tuple((_TOKEN + n,) * 4 for n in range(count)), (1.0,) * count) for count in (5, 10))
    probes = [[few], [many], [few, few]]
    cells = [(1, *reader.cells(probe)) for probe in probes]
    return np.linalg.solve(cells, [_saved_bytes(reader, probe) for probe in probes]).clip(min=0)


def _saved_bytes(reader: Reader, examples: Sequence[Example]) -> int:
    weights = {weight.untyped_storage().data_ptr() for weight in reader.parameters()}
    saved: dict[int, torch.UntypedStorage] = {}

    def note(tensor: Tensor) -> None:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        reader(examples, 0)
    sizes = [storage.nbytes() for address, storage in saved.items() if address not in weights]
    saved.clear()
    return sum(sizes)


def _fits(reader: Reader, examples: Sequence[Example], budget: Budget) -> bool:
    """Runs the micro-batch beside stand-ins for the earlier gradients and the optimiser's state."""
    peak_before, averages = budget.peak(), []
    try:
        for weight in trainable(reader).values():
            weight.grad = torch.zeros_like(weight)
            averages += [torch.zeros_like(weight), torch.zeros_like(weight)]
        reader(examples, 0).backward()
    except torch.OutOfMemoryError:
        return False
    finally:
        reader.zero_grad()
    return budget.peak() <= max(budget.limit, peak_before)
