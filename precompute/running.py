"""Running a pass in this process: batches shrink when memory runs out, and results are saved within seconds."""

import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from lookonce.precompute.recipes import Recipe
from lookonce.precompute.stages import Stage, StageFacts, load_stage
from lookonce.store.errors import LookonceError
from lookonce.store.messages import say
from lookonce.store.shards import ShardTable

SAVE_EVERY_SECONDS = 10
# A long job compacts as it goes, so that its readers stay quick.
_SHARDS_BETWEEN_COMPACTIONS = 64


@dataclass
class Outcome:
    """Of one batch. Tables are saved in the order of their first rows."""

    rows: list[tuple[ShardTable, pl.DataFrame]] = field(default_factory=list)
    computed: list[int] = field(default_factory=list)
    failed: list[tuple[str, str]] = field(default_factory=list)  # each image's name and the reason

    def extend(self, other: "Outcome") -> None:
        self.rows += other.rows
        self.computed += other.computed
        self.failed += other.failed


class Pass(Protocol):
    """Work on many images, apart from its models, so that it can be sent to another machine."""

    @property
    def stages(self) -> Sequence[StageFacts]: ...

    @property
    def batch_size(self) -> int: ...

    def compute(self, stages: Sequence[Stage], batches: list[Sequence[Any]]) -> Iterator[Outcome]: ...


class Runner(Protocol):
    def load(self, recipes: Sequence[Recipe]) -> list[StageFacts]: ...

    def run(self, work: Pass, items: Sequence[Any], batch_size: int) -> Generator[Outcome]:
        """Saves the rows too."""


def outcomes(work: Pass, stages: Sequence[Stage], items: Sequence[Any], size: int) -> Iterator[Outcome]:
    done = 0
    while done < len(items):
        batches = [items[start : start + size] for start in range(done, len(items), size)]
        try:
            for batch, outcome in zip(batches, work.compute(stages, batches), strict=True):
                done += len(batch)
                yield outcome
        except MemoryError:
            if size == 1:
                raise LookonceError(
                    "Memory ran out on a single image. Free some, or use --device cpu. Finished work is saved."
                ) from None
            size //= 2
            say(f"Memory ran out. Going on with batches of {size}.")


def compact_now_and_then(table: ShardTable) -> None:
    if table.shards and int(table.shards[-1].name.partition("-")[0]) % _SHARDS_BETWEEN_COMPACTIONS == 0:
        table.compact()


class LocalRunner:
    def __init__(self, device: str | None) -> None:
        self.device = device
        self.stages: dict[str, Stage] = {}

    def load(self, recipes: Sequence[Recipe]) -> list[StageFacts]:
        self.stages = {recipe.kind: load_stage(recipe, self.device) for recipe in recipes}
        return [stage.facts for stage in self.stages.values()]

    def run(self, work: Pass, items: Sequence[Any], batch_size: int) -> Generator[Outcome]:
        unsaved: dict[ShardTable, list[pl.DataFrame]] = defaultdict(list)
        saved_at = started = time.monotonic()
        try:
            for outcome in outcomes(work, [self.stages[each.recipe.kind] for each in work.stages], items, batch_size):
                for table, frame in outcome.rows:
                    unsaved[table].append(frame)
                now = time.monotonic()
                if (now - saved_at) + (now - started) >= SAVE_EVERY_SECONDS:  # counting the next batch too
                    _save(unsaved)
                    saved_at = now
                started = now
                yield outcome
        finally:
            _save(unsaved)


def _save(unsaved: dict[ShardTable, list[pl.DataFrame]]) -> None:
    for table, frames in unsaved.items():
        if frames:
            table.append(pl.concat(frames))
            frames.clear()
            compact_now_and_then(table)
