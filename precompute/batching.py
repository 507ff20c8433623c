"""What every pass does with its batches: shrink them when memory runs out, and save their results within seconds."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import polars as pl

from lookonce.store.errors import LookonceError
from lookonce.store.messages import progress, say
from lookonce.store.shards import ShardTable

SAVE_EVERY_SECONDS = 10
Item = TypeVar("Item")
Rows = list[tuple[ShardTable, pl.DataFrame]]  # tables are saved in the order of their first rows


def run_batches(
    label: str, items: Sequence[Item], size: int, compute: Callable[[list[Sequence[Item]]], Iterable[Rows]]
) -> None:
    """`compute` is given the batches that are left, and yields each one's rows in turn."""
    unsaved: dict[ShardTable, list[pl.DataFrame]] = defaultdict(list)
    done, saved_at = 0, time.monotonic()
    with progress(label, len(items), "images") as bar:
        while done < len(items):
            batches, started = (
                [items[start : start + size] for start in range(done, len(items), size)],
                time.monotonic(),
            )
            try:
                for batch, rows in zip(batches, compute(batches), strict=True):
                    for table, frame in rows:
                        unsaved[table].append(frame)
                    done += len(batch)
                    bar.update(len(batch))
                    now = time.monotonic()
                    if (now - saved_at) + (now - started) >= SAVE_EVERY_SECONDS:  # counting the next batch too
                        _save(unsaved)
                        saved_at = now
                    started = now
            except MemoryError:
                if size == 1:
                    raise LookonceError(
                        "Memory ran out on a single image. Free some, or use --device cpu. Finished work is saved."
                    ) from None
                size //= 2
                say(f"Memory ran out. Going on with batches of {size}.")
            finally:
                _save(unsaved)


def _save(unsaved: dict[ShardTable, list[pl.DataFrame]]) -> None:
    for table, frames in unsaved.items():
        if frames:
            table.append(pl.concat(frames))
            frames.clear()
