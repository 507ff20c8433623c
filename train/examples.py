"""Training examples, and the order in which they come. Every draw follows from the seed and the step."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lookonce.train.settings import TrainSettings

# Batches are cut from this many batches' worth of shuffled examples, sorted by length: little padding, much mixing.
_BATCHES_PER_POOL = 50
_ORDER, _ANSWERS = range(2)  # separate random streams


@dataclass(frozen=True)
class Example:
    source: np.ndarray
    targets: tuple[tuple[int, ...], ...]
    weights: tuple[float, ...]  # they sum to 1

    @property
    def expected_tokens(self) -> float:
        """The length of an answer drawn by weight, on average."""
        return sum(weight * len(target) for target, weight in zip(self.targets, self.weights, strict=True))

    @property
    def target_tokens(self) -> int:
        return sum(map(len, self.targets))


def total_steps(examples: int, settings: TrainSettings) -> int:
    return settings.steps or math.ceil(math.ceil(examples / settings.batch_size) * (settings.epochs or 1))


def hardest_batch(examples: Sequence[Example], settings: TrainSettings) -> list[Example]:
    """The longest prompts with the longest answers: no real batch takes more memory."""
    sources = heapq.nlargest(settings.batch_size, (example.source for example in examples), key=len)
    if settings.answers != "all":
        examples = [Example(example.source, (max(example.targets, key=len),), (1.0,)) for example in examples]
    wordiest = heapq.nlargest(settings.batch_size, examples, key=lambda example: example.target_tokens)
    return [replace(example, source=source) for example, source in zip(wordiest, sources, strict=True)]


def batches(examples: Sequence[Example], settings: TrainSettings, start: int = 0) -> Iterator[list[Example]]:
    """Endless, from step `start`. Each epoch holds every example once."""
    lengths = np.array([len(example.source) for example in examples])
    per_epoch, step = math.ceil(len(examples) / settings.batch_size), start
    while True:
        epoch, position = divmod(step, per_epoch)
        order = _epoch_order(lengths, settings.batch_size, np.random.default_rng([settings.seed, _ORDER, epoch]))
        for rows in order[position:]:
            batch = [examples[row] for row in rows]
            if settings.answers != "all":
                batch = _draw_answers(batch, np.random.default_rng([settings.seed, _ANSWERS, step]))
            yield batch
            step += 1


def _epoch_order(lengths: np.ndarray, batch_size: int, random: np.random.Generator) -> list[np.ndarray]:
    shuffled, pool_size = random.permutation(len(lengths)), batch_size * _BATCHES_PER_POOL
    ordered = shuffled[np.lexsort((-lengths[shuffled], np.arange(len(lengths)) // pool_size))]
    cut = np.split(ordered, range(batch_size, len(ordered), batch_size))
    return [cut[position] for position in random.permutation(len(cut))]


def _draw_answers(batch: list[Example], random: np.random.Generator) -> list[Example]:
    return [
        replace(
            example, targets=(example.targets[random.choice(len(example.targets), p=example.weights)],), weights=(1.0,)
        )
        for example in batch
    ]
