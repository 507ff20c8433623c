"""One pass over the images: each is decoded once, and shown to the models that need it."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import polars as pl
from PIL import Image

from lookonce.precompute.image_files import ImageFile
from lookonce.precompute.running import Outcome
from lookonce.precompute.stages import Stage, StageFacts, as_column
from lookonce.store.errors import first_line
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.image_ids import digest_of
from lookonce.store.pictures import MOST_PIXELS, BadImageError, decode, read_bytes
from lookonce.store.records import IMAGES
from lookonce.store.shards import ShardTable


@dataclass(frozen=True)
class Task:
    """A stage, the images that it lacks, and where its results go."""

    stage: StageFacts
    image_ids: set[int]
    sets: dict[Kind, FeatureSet]
    questions: dict[int, dict[str, str]] | None = None  # to write a caption for: each image's ids and texts

    def prepare(self, model: Any, pictures: dict[int, Image.Image]) -> Any:
        asked = [[list(self.questions[key].values()) for key in pictures]] if self.questions else []
        return model.prepare(list(pictures.values()), *asked)

    def keys(self, digests: dict[int, int]) -> pl.DataFrame:
        """What each of the model's results for these images is about."""
        schema = {"image_id": pl.Int64, "digest": pl.UInt64}
        if not self.questions:
            return pl.DataFrame(list(digests.items()), schema, orient="row")
        rows = [(*image, *asked) for image in digests.items() for asked in self.questions[image[0]].items()]
        return pl.DataFrame(rows, {**schema, "question_id": pl.String, "question": pl.String}, orient="row")


@dataclass
class _Batch:
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)
    inputs: list[tuple[int, list[int], Any]] = field(default_factory=list)  # a task's position, image ids, its input
    failed: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class ImagePass:
    images: ShardTable
    tasks: Sequence[Task]

    @property
    def stages(self) -> list[StageFacts]:
        return [task.stage for task in self.tasks]

    @property
    def on_gpu(self) -> bool:
        return any(stage.hardware.device != "cpu" for stage in self.stages)

    @property
    def batch_size(self) -> int:
        """On a processor only writing captions gains from a batch, and a smaller one loses less to a crash."""
        return 32 if self.on_gpu else 1 if [stage.recipe.kind for stage in self.stages] == ["objects"] else 8

    def compute(self, stages: Sequence[Stage], batches: list[Sequence[ImageFile]]) -> Iterator[Outcome]:
        """Decodes only a few batches ahead, so that memory does not grow with the folder."""
        workers = 4 if self.on_gpu else 1
        with ThreadPoolExecutor(workers) as pool:
            ahead: deque[tuple[Sequence[ImageFile], Future[_Batch]]] = deque()
            for files in batches:
                ahead.append((files, pool.submit(self._prepare, stages, files)))
                if len(ahead) > workers:
                    yield self._finish(stages, *ahead.popleft(), pool)
            while ahead:
                yield self._finish(stages, *ahead.popleft(), pool)

    def _finish(
        self, stages: Sequence[Stage], files: Sequence[ImageFile], prepared: Future[_Batch], pool: ThreadPoolExecutor
    ) -> Outcome:
        """A batch that a model refuses is tried again an image at a time, so that only the bad one fails."""
        try:
            return self._run(stages, prepared.result())
        except (ValueError, RuntimeError, IndexError, ZeroDivisionError) as error:
            if len(files) == 1:
                return Outcome(
                    failed=[(files[0].name, f"a model cannot take it ({first_line(error)}). Check the picture.")]
                )
        whole = Outcome()
        for file in files:
            whole.extend(self._finish(stages, [file], pool.submit(self._prepare, stages, [file]), pool))
        return whole

    def _prepare(self, stages: Sequence[Stage], files: Sequence[ImageFile]) -> _Batch:
        batch, pictures = _Batch(), dict[int, Image.Image]()
        for file in files:
            try:
                content = read_bytes(file.path)
                pictures[file.image_id] = decode(content)
                batch.rows[file.image_id] = file.row(digest_of(content), *pictures[file.image_id].size)
            except BadImageError as error:
                batch.failed.append((file.name, str(error)))
            # The models' inputs are small, so huge photos are turned into them before more are decoded.
            if (
                file is files[-1]
                or sum(picture.width * picture.height for picture in pictures.values()) > MOST_PIXELS / 2
            ):
                for position, (task, stage) in enumerate(zip(self.tasks, stages, strict=True)):
                    if ids := [image_id for image_id in pictures if image_id in task.image_ids]:
                        batch.inputs.append(
                            (position, ids, task.prepare(stage.model, {key: pictures[key] for key in ids}))
                        )
                pictures.clear()
        return batch

    def _run(self, stages: Sequence[Stage], batch: _Batch) -> Outcome:
        # The table of images comes first: features count only while their digest is the image's.
        rows = [(self.images, pl.DataFrame(list(batch.rows.values()), schema=IMAGES.schema))]
        for position, ids, inputs in batch.inputs:
            keys = self.tasks[position].keys({image_id: batch.rows[image_id]["digest"] for image_id in ids})
            with stages[position].running():
                results = stages[position].model.run(inputs)
            rows += [
                (found.table, keys.with_columns(as_column(kind, results[kind])))
                for kind, found in self.tasks[position].sets.items()
            ]
        return Outcome(rows, list(batch.rows), batch.failed)
