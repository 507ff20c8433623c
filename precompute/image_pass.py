"""One pass over the images: each is decoded once, and shown to the models that need it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from PIL import Image

from lookonce.precompute.batching import Rows, run_batches
from lookonce.precompute.image_files import BadImageError, ImageFile, Scan, decode, read_bytes
from lookonce.precompute.stages import Stage, as_column
from lookonce.store.errors import first_line
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.image_ids import digest_of
from lookonce.store.reading import Store
from lookonce.store.records import IMAGES


@dataclass(frozen=True)
class Task:
    """A stage, the images that it lacks, and where its results go."""

    stage: Stage
    image_ids: set[int]
    sets: dict[Kind, FeatureSet]


@dataclass
class _Batch:
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    inputs: list[tuple[Task, list[int], Any]] = field(default_factory=list)
    failed: list[tuple[str, str]] = field(default_factory=list)


def run_image_pass(
    store: Store, scan: Scan, files: Sequence[ImageFile], tasks: Sequence[Task], batch_size: int | None
) -> set[int]:
    """Returns the images that were computed, and adds those that failed to `scan`."""
    on_gpu, computed = any(task.stage.hardware.device != "cpu" for task in tasks), set[int]()

    def compute(batches: list[Sequence[ImageFile]]) -> Iterator[Rows]:
        for batch in _prefetched(batches, tasks, workers=4 if on_gpu else 1):
            # The table of images comes first: features count only while their digest is the image's.
            rows = [(store.images, pl.DataFrame(list(batch.rows.values()), schema=IMAGES.schema))]
            for task, ids, inputs in batch.inputs:
                digests = pl.Series("digest", [batch.rows[image_id]["digest"] for image_id in ids], pl.UInt64)
                with task.stage.running():
                    results = task.stage.model.run(inputs)
                rows += [
                    (found.table, pl.DataFrame([pl.Series("image_id", ids), digests, as_column(kind, results[kind])]))
                    for kind, found in task.sets.items()
                ]
            for name, reason in batch.failed:
                scan.fail(name, reason)
            computed.update(batch.rows)
            yield rows

    run_batches("Images", files, batch_size or (32 if on_gpu else 8), compute)
    return computed


def _prefetched(batches: list[Sequence[ImageFile]], tasks: Sequence[Task], workers: int) -> Iterator[_Batch]:
    """Keeps only a few batches ahead, so that memory does not grow with the folder."""
    with ThreadPoolExecutor(workers) as pool:
        ahead: deque[Future[_Batch]] = deque()
        for files in batches:
            ahead.append(pool.submit(_prepare, files, tasks))
            if len(ahead) > workers:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def _prepare(files: Sequence[ImageFile], tasks: Sequence[Task]) -> _Batch:
    batch, pictures = _Batch(), dict[int, Image.Image]()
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
            return _Batch(failed=[(files[0].name, f"a model cannot take it ({first_line(error)}). Resize it.")])
        return _merge([_prepare([file], tasks) for file in files])
    return batch


def _merge(batches: list[_Batch]) -> _Batch:
    return _Batch(
        {image_id: row for batch in batches for image_id, row in batch.rows.items()},
        [inputs for batch in batches for inputs in batch.inputs],
        [failure for batch in batches for failure in batch.failed],
    )
