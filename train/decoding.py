"""Answering many prompts: sorted by length, in batches of a bounded size, shared between the processes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from lookonce.store.messages import progress
from lookonce.store.vqa_accuracy import normalise
from lookonce.train.dataset import Spelling
from lookonce.train.examples import Example
from lookonce.train.reader import Reader

# Decoding reads every weight at each token, so it wants many rows at once.
_TOKENS_AT_ONCE = {"cpu": 8192, "cuda": 32768}
_MOST_ROWS = 512
# Scoring choices holds every token's logits at once.
_CHOICE_COST = 4


def length_batches(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """Positions, longest first, so that a batch that cannot fit fails at once."""
    order, batches, start = np.argsort(np.negative(lengths), kind="stable").tolist(), [], 0
    while start < len(order):
        batches.append(order[start : start + min(max(tokens // lengths[order[start]], 1), _MOST_ROWS)])
        start += len(batches[-1])
    return batches


def select(candidates: Sequence[tuple[str, float]]) -> str:
    """Spellings that the scorer takes for one answer pool their chances. The likeliest spelling of the best wins.

    An empty answer comes last: it scores nothing, and is likely only because it is short.
    """
    pooled: dict[str, float] = defaultdict(float)
    for text, chance in candidates:
        pooled[normalise(text)] += chance if text else -1
    return max(candidates, key=lambda candidate: (pooled[normalise(candidate[0])], candidate[1]))[0]


@dataclass(frozen=True)
class Decoder:
    """Results are in the order of the prompts. Each is computed by exactly one process, and all get them all."""

    reader: Reader
    spelling: Spelling
    max_tokens: int
    accelerator: Accelerator
    tokens_at_once: int | None = None
    show_progress: bool = False

    def answers(self, sources: Sequence[np.ndarray]) -> list[str]:
        def answer(batches: list[list[int]]) -> Iterator[list[str]]:
            decoded = self.reader.answer(([sources[row] for row in rows] for rows in batches), self.max_tokens)
            return map(self.spelling.decode, decoded)

        return self._share("Answering", sources, 1, answer)

    def candidates(self, sources: Sequence[np.ndarray], count: int) -> list[list[tuple[str, float]]]:
        """The likeliest answers of each, with their chances."""

        def propose(batches: list[list[int]]) -> Iterator[list[list[tuple[str, float]]]]:
            prompts = ([sources[row] for row in rows] for rows in batches)
            for found in self.reader.candidates(prompts, count, self.max_tokens):
                texts = iter(self.spelling.decode([tokens for best in found for tokens, _ in best]))
                yield [[(next(texts), chance) for _, chance in best] for best in found]

        return self._share("Answering", sources, count, propose)

    def choices(self, sources: Sequence[np.ndarray], offered: Sequence[Sequence[str]]) -> list[str]:
        """The offered text that the model is likeliest to write. A classifier cannot write what is not a class."""

        @torch.inference_mode()
        def choose(rows: list[int]) -> list[str]:
            targets = [self.spelling.encode_answers(offered[row]) for row in rows]
            examples = [
                Example(sources[row], tuple(target or (0,) for target in each), (1.0,) * len(each))
                for row, each in zip(rows, targets, strict=True)
            ]
            chances = iter(self.reader.log_chances(examples).tolist())
            scores = [[next(chances) - (0 if target else math.inf) for target in each] for each in targets]
            return [offered[row][int(np.argmax(each))] for row, each in zip(rows, scores, strict=True)]

        return self._share("Choosing", sources, _CHOICE_COST, lambda batches: map(choose, batches))

    def _share[Result](
        self,
        label: str,
        sources: Sequence[np.ndarray],
        cost: int,
        work: Callable[[list[list[int]]], Iterable[list[Result]]],
    ) -> list[Result]:
        tokens = self.tokens_at_once or _TOKENS_AT_ONCE.get(self.reader.model.device.type, _TOKENS_AT_ONCE["cpu"])
        batches = length_batches([len(source) for source in sources], tokens // cost)
        batches = batches[self.accelerator.process_index :: self.accelerator.num_processes]
        results: list[tuple[int, Result]] = []
        with progress(label, sum(map(len, batches)), "questions") if self.show_progress else nullcontext() as bar:
            for rows, found in zip(batches, work(batches), strict=True):
                results += zip(rows, found, strict=True)
                if bar is not None:
                    bar.update(len(rows))
        return [result for _, result in sorted(gather_object(results))]
