"""One pass over the images: each is decoded once, shown to the models that need it, and saved within seconds."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from PIL import Image

from lookonce.precompute.image_files import BadImageError, ImageFile, Scan, decode, read_bytes
from lookonce.precompute.stages import Stage
from lookonce.store.errors import first_line
from lookonce.store.feature_sets import FeatureSet
from lookonce.store.image_ids import digest_of
from lookonce.store.messages import progress
from lookonce.store.reading import Store
from lookonce.store.records import IMAGES
from lookonce.store.shards import ShardTable

SAVE_EVERY_SECONDS = 10


@dataclass(frozen=True)
class Task:
    """A stage, the images that it lacks, and where its results go."""

    stage: Stage
    image_ids: set[int]
    feature_set: FeatureSet


@dataclass
class _Batch:
    size: int
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    inputs: list[tuple[Task, list[int], Any]] = field(default_factory=list)
    failed: list[tuple[str, str]] = field(default_factory=list)


def run_pass(
    store: Store, scan: Scan, files: Sequence[ImageFile], tasks: Sequence[Task], batch_size: int | None
) -> int:
    """Returns how many images were computed, and adds those that failed to `scan`."""
    on_gpu = any(task.stage.hardware.device != "cpu" for task in tasks)
    batch_size = batch_size or (32 if on_gpu else 8)
    # The table of images comes first: features count only while their digest is the image's.
    unsaved: dict[ShardTable, list[pl.DataFrame]] = defaultdict(list, {store.images: []})
    computed, saved_at = 0, time.monotonic()
    try:
        with progress("Images", len(files), "images") as bar:
            for batch in _prefetched(files, tasks, batch_size, workers=4 if on_gpu else 1):
                started = time.monotonic()
                for name, reason in batch.failed:
                    scan.fail(name, reason)
                unsaved[store.images].append(pl.DataFrame(list(batch.rows.values()), schema=IMAGES.schema))
                for task, ids, inputs in batch.inputs:
                    digests = pl.Series("digest", [batch.rows[image_id]["digest"] for image_id in ids], pl.UInt64)
                    results = task.stage.column(task.stage.model.run(inputs))
                    unsaved[task.feature_set.table].append(pl.DataFrame([pl.Series("image_id", ids), digests, results]))
                computed += len(batch.rows)
                bar.update(batch.size)
                now = time.monotonic()
                if (now - saved_at) + (now - started) >= SAVE_EVERY_SECONDS:  # counting the next batch too
                    _save(unsaved)
                    saved_at = now
    finally:
        _save(unsaved)
    return computed


def _save(unsaved: dict[ShardTable, list[pl.DataFrame]]) -> None:
    for table, frames in unsaved.items():
        if frames:
            table.append(pl.concat(frames))
            frames.clear()


def _prefetched(files: Sequence[ImageFile], tasks: Sequence[Task], batch_size: int, workers: int) -> Iterator[_Batch]:
    """Keeps only a few batches ahead, so that memory does not grow with the folder."""
    with ThreadPoolExecutor(workers) as pool:
        ahead: deque[Future[_Batch]] = deque()
        for start in range(0, len(files), batch_size):
            ahead.append(pool.submit(_prepare, files[start : start + batch_size], tasks))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _prepare(files: Sequence[ImageFile], tasks: Sequence[Task]) -> _Batch:
    batch, pictures = _Batch(len(files)), dict[int, Image.Image]()
    for file in files:
        try:
            content = read_bytes(file.path)
            pictures[file.image_id] = decode(content)
        except BadImageError as error:
            batch.failed.append((file.name, str(error)))
        else:
            batch.rows[file.image_id] = file.row(digest_of(content), *pictures[file.image_id].size)
    try:
        for task in tasks:
            if ids := [image_id for image_id in pictures if image_id in task.image_ids]:
                batch.inputs.append((task, ids, task.stage.model.prepare([pictures[image_id] for image_id in ids])))
    except (ValueError, RuntimeError) as error:
        if len(files) == 1:
            return _Batch(1, failed=[(files[0].name, f"a model cannot take it ({first_line(error)}). Resize it.")])
        return _merge([_prepare([file], tasks) for file in files])
    return batch


def _merge(batches: list[_Batch]) -> _Batch:
    return _Batch(
        sum(batch.size for batch in batches),
        {image_id: row for batch in batches for image_id, row in batch.rows.items()},
        [inputs for batch in batches for inputs in batch.inputs],
        [failure for batch in batches for failure in batch.failed],
    )
