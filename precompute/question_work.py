"""Captions that see the question. They come last, once the images and the questions are both in the store."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from lookonce.precompute.image_files import Scan
from lookonce.precompute.image_pass import ImagePass, Task
from lookonce.precompute.image_work import run_pass
from lookonce.precompute.recipes import Recipe
from lookonce.precompute.running import Runner
from lookonce.store.errors import LookonceError
from lookonce.store.messages import say
from lookonce.store.reading import Store
from lookonce.store.writing import find_or_add_set


@dataclass(frozen=True)
class QuestionWork:
    store: Store
    scan: Scan
    recipe: Recipe
    lacking: dict[int, dict[str, str]]  # for each image, the ids and texts of its questions that have no caption

    @classmethod
    def plan(cls, store: Store, scan: Scan, recipe: Recipe) -> "QuestionWork":
        failed = {failure["image"] for failure in scan.failed}
        readable = [file.image_id for file in scan.files if file.name not in failed]
        asked = store.questions.read(where=pl.col("image_id").is_in(readable))
        if not len(asked) and readable:
            raise LookonceError(f"{store.path} has no question about these images. Give them with --questions FILE.")
        if recipe.feature_set:
            asked = asked.filter(store.captions(recipe.feature_set, asked).is_null())
        lacking: dict[int, dict[str, str]] = defaultdict(dict)
        for question_id, image_id, question in asked.iter_rows():
            lacking[image_id][question_id] = question
        return cls(store, scan, recipe, dict(lacking))

    def do(self, runner: Runner, batch_size: int | None) -> set[int]:
        """Returns the images that were computed."""
        [stage] = runner.load([self.recipe])
        name = f"{Path(self.recipe.source.address).name}-questions"
        found = find_or_add_set(self.store, "captions", stage.provenance, name, keyed_by="question")
        count = sum(map(len, self.lacking.values()))
        say(f"Computing captions for {count:,} questions into {found.name}, on {stage.hardware}.")
        work = ImagePass(self.store.images, [Task(stage, set(self.lacking), {"captions": found}, self.lacking)])
        files = [file for file in self.scan.files if file.image_id in self.lacking]
        return run_pass("Images", self.scan, runner, work, files, batch_size)
