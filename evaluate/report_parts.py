"""What a report is made of, whatever format it is written in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import NamedTuple


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # None for a single seed

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)


class Difference(NamedTuple):
    value: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


Cell = str | int | float | Spread | Difference | None


def cell_text(cell: Cell) -> str:
    match cell:
        case Spread(mean, deviation):
            return f"{mean:.2f}" + ("" if deviation is None else f" ± {deviation:.2f}")
        case Difference(value, low, high):
            return f"{value:+.2f} [{low:+.2f}, {high:+.2f}]"
        case float():
            return f"{cell:.2f}"
    return "" if cell is None else str(cell)


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    columns: list[str]
    rows: list[list[Cell]]
    plot: Callable[[], bytes] | None = None  # draws an SVG, only for a format that shows one


@dataclass(frozen=True)
class Report:
    title: str
    facts: list[tuple[str, str]]
    tables: list[Table]
    samples: list[Table]  # one for each setting: whether right, the prompt, the answer, its score and people's answers
