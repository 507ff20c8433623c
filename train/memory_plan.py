"""Choosing micro-batches, and what to recompute, so that every step fits the budget."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from lookonce.store.errors import LookonceError
from lookonce.store.messages import say
from lookonce.train.budget import Budget, gigabytes
from lookonce.train.examples import Example
from lookonce.train.memory_probe import held_bytes
from lookonce.train.reader import Reader, Recompute
from lookonce.train.runs import Run
from lookonce.train.stepping import trainable

# A pass holds more than it saves for the backward pass: gradients in flight, and the allocator's gaps.
_OVERHEAD = 1.25
_SPARE_BYTES = 150e6
_GAPS_PER_GRADIENT = 0.25  # each pass makes and frees a gradient for every weight, which leaves gaps in the heap
# What each way of saving memory costs, in prompt tokens' worth of work. Each part reads and writes every weight.
_WORK_PER_TOKEN: dict[Recompute, float] = {"nothing": 1, "cheap": 1.1, "layers": 1.35}
_WORK_PER_PART = 300


@dataclass(frozen=True)
class Plan:
    recompute: Recompute
    base: float  # bytes in use whatever the micro-batch
    per_source: float  # bytes for each cell that `Reader.cells` counts
    per_target: float
    limit: float

    def need(self, reader: Reader, examples: Sequence[Example]) -> float:
        return self.need_for(*reader.cells(examples))

    def need_for(self, sources: int, targets: int) -> float:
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
    """The quickest plan that is proved to fit. `hardest` is a batch that no real one exceeds."""
    length = len(hardest[0].source)
    # First, because weights are read from their file, and so take memory, only once they are used.
    whole = held_bytes(reader, length, "nothing")
    sizes = [weight.nbytes for weight in trainable(reader).values()]
    budget.give_back()
    # The largest gradient exists up to three times while it is summed.
    base = budget.used() + (3 + _GAPS_PER_GRADIENT) * sum(sizes) + 2 * max(sizes) + _SPARE_BYTES

    def plan_for(recompute: Recompute) -> Plan:
        # The layer that is being recomputed is held whole.
        costs = whole if recompute == "nothing" else held_bytes(reader, length, recompute) + whole / reader.depth
        fixed, per_source, per_target = costs.tolist()
        return Plan(recompute, base + fixed, _OVERHEAD * per_source, _OVERHEAD * per_target, budget.limit)

    def work(plan: Plan) -> float:
        tokens, parts = reader.cells(hardest)[0], len(plan.split(reader, hardest))
        return tokens * _WORK_PER_TOKEN[plan.recompute] + parts * _WORK_PER_PART

    plans = [plan_for("nothing")]
    if plans[0].need(reader, hardest) > budget.limit:
        plans += map(plan_for, reader.can_recompute)
    while fitting := [plan for plan in plans if plan.need(reader, hardest[:1]) <= budget.limit]:
        plan = min(fitting, key=work)
        part = max(plan.split(reader, hardest), key=lambda part: plan.need(reader, part))
        reader.configure(plan.recompute, sparse=False)
        if plan.need(reader, part) - base < (budget.limit - base) / 4 or _fits(reader, part, budget):
            _announce(plan, len(plan.split(reader, hardest)))
            return plan
        plans = [replace(plan, per_source=1.5 * plan.per_source, per_target=1.5 * plan.per_target) for plan in plans]
    need = min(plan.need(reader, hardest[:1]) for plan in plans)
    raise _does_not_fit(run, f"about {gigabytes(need + 0.05e9)}", budget)


def _announce(plan: Plan, parts: int) -> None:
    if parts > 1 or plan.recompute != "nothing":
        split = "whole" if parts == 1 else f"in up to {parts} parts"
        again = {"cheap": ", and cheap operations are recomputed", "layers": ", and layers are recomputed"}
        say(f"To fit {gigabytes(plan.limit)}, a batch is taken {split}{again.get(plan.recompute, '')}.")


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
        averages.clear()
        budget.give_back()
    return budget.peak() <= max(budget.limit, peak_before)
