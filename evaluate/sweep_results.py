"""Reading the finished runs of a sweep."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lookonce.evaluate.grids import label_text
from lookonce.evaluate.report_parts import Spread
from lookonce.evaluate.sweep_folder import Description, Entry, read_result
from lookonce.store.errors import LookonceError


@dataclass(frozen=True)
class Results:
    """Of one setting, with at least one finished run."""

    entry: Entry
    prompts: Path
    runs: list[Path]
    seeds: list[int]
    facts: list[dict[str, Any]]  # each run's result, without its questions' scores
    questions: pl.DataFrame  # those that count: question_id, image_id and category
    scores: np.ndarray  # [seeds, questions]

    @property
    def name(self) -> str:
        return label_text(self.entry.label)

    @property
    def is_multi(self) -> bool:
        return "method" in self.entry.options

    def accuracy(self, among: Any = slice(None)) -> Spread:
        return Spread.of((100 * self.scores[:, among].mean(1)).tolist())

    def figure(self, name: str) -> Spread:
        return Spread.of([run[name] for run in self.facts])

    def read_prompts(self, split: str, *columns: str) -> pl.DataFrame:
        return pl.scan_parquet(self.prompts, glob=False).filter(split=split).select(columns).collect()


def read_results(folder: Path, sweep: Description) -> list[Results]:
    every = []
    for entry in sweep.entries:
        runs = {seed: folder / run for seed, run in zip(sweep.seeds, entry.runs, strict=False)}
        if not (found := {seed: result for seed, run in runs.items() if (result := read_result(run))}):
            continue
        marks = [result.pop("per_question") for result in found.values()]
        prompts = folder / str(entry.prompts)
        questions = pl.scan_parquet(prompts, glob=False).filter(
            pl.col("question_id").is_in(list(marks[0])), split="test"
        )
        counted = questions.select("question_id", "image_id", "category").collect()
        scores = np.array([[each[key] for key in counted["question_id"]] for each in marks], float)
        finished = [runs[seed] for seed in found]
        every.append(Results(entry, prompts, finished, list(found), list(found.values()), counted, scores))
    if not every:
        raise LookonceError(f"{folder} has no finished run yet. Repeat its sweep command first.")
    if any(not each.questions.equals(every[0].questions) for each in every):
        raise LookonceError(f"The settings of {folder} held out different questions. Sweep with --test-questions.")
    return every
