"""One run of a sweep: train, answer, score. As a program, it does a job for each line of standard input."""

import json
import pickle
import sys
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import polars as pl

from lookonce.evaluate.scoring import score_answers
from lookonce.evaluate.sweep_folder import PREDICTIONS, RESULT, read_result
from lookonce.evaluate.time_estimate import reader_operations
from lookonce.store.disk import write_json
from lookonce.store.errors import LookonceError, first_line
from lookonce.store.prediction_files import write_predictions
from lookonce.store.question_files import Annotation, read_annotations
from lookonce.train.answering import answer_prompts, as_predictions, load_decoder
from lookonce.train.runs import Run
from lookonce.train.settings import TrainSettings
from lookonce.train.training import Origin, train_on


@dataclass(frozen=True)
class Job:
    """It can be sent to another process or machine."""

    title: str
    folder: str
    seed: int
    keep_model: bool

    @property
    def is_finished(self) -> bool:
        result = read_result(Path(self.folder))
        return result is not None and (result["kept_model"] or not self.keep_model)

    def drop_unwanted_checkpoint(self) -> None:
        if self.is_finished:
            Run.checkpoint_in(Path(self.folder)).unlink(missing_ok=True)

    def operations(self) -> float:
        """Roughly how much arithmetic it takes."""
        raise NotImplementedError

    def do(self, device: str | None) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class ReaderJob(Job):
    """It needs no store."""

    prompts: str
    origin: Origin
    settings: TrainSettings
    candidates: int
    test_annotations: str
    memory: int | None

    def read_prompts(self, split: str) -> pl.DataFrame:
        rows = pl.read_parquet(self.prompts, glob=False).filter(split=split)
        return rows.drop("choices") if "choices" in rows and rows["choices"].has_nulls() else rows

    def operations(self) -> float:
        (trained, tokens), (tested, _) = (_sizes(self.prompts)[split] for split in ("train", "test"))
        return reader_operations(self.settings, tokens, trained, tested, self.candidates)

    def do(self, device: str | None) -> None:
        if not Path(self.prompts).exists():
            raise LookonceError(f"A worker cannot see {self.prompts}. Put --out in a folder that all nodes share.")
        folder = Path(self.folder)
        run, decoder = train_on(
            lambda _: self.read_prompts("train"),
            self.origin,
            self.settings,
            self.candidates,
            folder,
            device,
            self.memory,
            keep_model=self.keep_model,
        )
        started, decoder = time.monotonic(), decoder or load_decoder(run, device, None)
        predictions = as_predictions(answer_prompts(decoder, self.read_prompts("test"), self.candidates))
        seconds = {"training_seconds": run.summary()["seconds"], "answering_seconds": time.monotonic() - started}
        write_predictions(folder / PREDICTIONS, predictions)
        truths = _truths(self.test_annotations, Path(self.test_annotations).stat().st_ctime_ns)
        scores = score_answers(predictions, {key: truths[key] for key in predictions}, self.test_annotations)
        write_json(folder / RESULT, seconds | {"precision": run.precision, "kept_model": self.keep_model} | scores)
        self.drop_unwanted_checkpoint()


@lru_cache(maxsize=1024)
def _sizes(prompts: str) -> dict[str, tuple[int, float]]:
    rows = pl.scan_parquet(prompts, glob=False).group_by("split").agg(pl.len(), pl.col("tokens").list.len().mean())
    return {split: (count, tokens) for split, count, tokens in rows.collect().iter_rows()}


@lru_cache(maxsize=1)
def _truths(annotations: str, _changed_at: int) -> dict[str, Annotation]:
    return read_annotations(annotations)


def attempt(job: Job, device: str | None) -> str | None:
    """Why it failed, or None. No fault of one run may cost the others."""
    try:
        job.do(device)
    except Exception as error:
        return str(error) if isinstance(error, LookonceError) else f"{type(error).__name__}: {first_line(error)}"
    return None


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr  # nothing that a library prints may pass for a reply
    for line in sys.stdin:  # from the sweep that started this process
        print(json.dumps(attempt(pickle.loads(bytes.fromhex(line)), sys.argv[1])), file=replies, flush=True)
