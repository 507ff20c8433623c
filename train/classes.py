"""A classifier's answers: a fixed list, each one a single token of its own."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

MOST_CLASSES = 20_000  # OK-VQA's training answers all fit


@dataclass(frozen=True)
class Classes:
    names: list[str]
    counts: list[float]  # how much of the training weight each has; empty once training is over

    @classmethod
    def of(cls, weights: Iterable[dict[str, float]]) -> "Classes":
        totals: Counter[str] = Counter()
        for row in weights:
            totals.update(row)
        commonest = totals.most_common(MOST_CLASSES)
        return cls([name for name, _ in commonest], [count for _, count in commonest])

    def encode_answers(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        """An answer that is not a class has no token."""
        numbers = {name: (number,) for number, name in enumerate(self.names)}
        return [numbers.get(text, ()) for text in texts]

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return [self.names[row[0]] for row in rows]
