"""Hints: the answers of the training questions that are most like a question, about images most like its image."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from lookonce.store.disk import atomically
from lookonce.store.errors import LookonceError, first_line
from lookonce.store.neighbours import nearest
from lookonce.store.question_files import public_id
from lookonce.store.reading import Store
from lookonce.train.dataset import held_out
from lookonce.train.features import Features
from lookonce.train.sentences import SentenceEncoder, image_texts

KEY = "hint_key"  # the column of vectors that questions are compared by
_FILE = "hints.parquet"
_COLUMNS = ("question_id", "image_id", "question", "answers", KEY)
_IMAGE_WEIGHT, _NEIGHBOURS, _TEMPERATURE = 0.6, 40, 0.1
_QUESTIONS_AT_ONCE = 8192  # bounds the memory that a row for each vote takes


def with_keys(
    questions: pl.DataFrame,
    features: Features,
    store: Store,
    encoder: SentenceEncoder,
    device: str | None = None,
    keep: bool = True,
) -> pl.DataFrame:
    """The product of two keys is the cosine of their questions, plus a share of that of their images' texts."""
    texts = [questions["question"], image_texts(questions["image_id"], features.captions, features.objects)]
    asked, seen = np.split(encoder.vectors(store, pl.concat(texts), device, keep), 2)
    keys = np.hstack([asked, _IMAGE_WEIGHT**0.5 * seen], dtype=np.float16)
    return questions.with_columns(pl.Series(KEY, keys))


@dataclass(frozen=True)
class HintPool:
    """The questions that a run trains on. Held-out and test questions are never among them."""

    questions: pl.DataFrame

    @classmethod
    def of(cls, labelled: pl.DataFrame, holdout: float) -> "HintPool":
        return cls(labelled.filter(~held_out(labelled["image_id"], holdout)).select(_COLUMNS))

    @classmethod
    def read(cls, run: Path) -> "HintPool":
        try:
            return cls(pl.read_parquet(run / _FILE, glob=False))
        except (OSError, pl.exceptions.PolarsError) as error:
            raise LookonceError(f"{run / _FILE} cannot be read ({first_line(error)}). Restore it.") from None

    def save(self, run: Path) -> None:
        with atomically(run / _FILE) as partial:
            self.questions.write_parquet(partial)

    def neighbours(self, asked: pl.DataFrame) -> pl.DataFrame:
        """For each `row` of `asked`, each `place` in the pool, with its `weight`. None is about the same image."""
        rows, queries = (frame[KEY].to_numpy().astype(np.float32) for frame in (self.questions, asked))
        places, scores = nearest(
            rows, self.questions["image_id"].to_numpy(), queries, asked["image_id"].to_numpy(), _NEIGHBOURS
        )
        numbers = np.arange(len(asked), dtype=np.uint32).repeat(_NEIGHBOURS)
        found = pl.DataFrame({"row": numbers, "place": places.ravel(), "score": scores.ravel()})
        return (
            found.filter(pl.col("score").is_finite())
            .with_columns(weight=(pl.col("score").cast(pl.Float64) / _TEMPERATURE).exp())
            .with_columns(pl.col("weight") / pl.col("weight").sum().over("row"))
        )

    def behind(self, asked: pl.DataFrame) -> list[dict[str, Any]]:
        """The neighbours of one question, nearest first."""
        found = self.neighbours(asked)
        rows = self.questions.drop(KEY)[found["place"]].with_columns(found["weight"]).to_dicts()
        return [row | {"question_id": public_id(row["question_id"])} for row in rows]

    def hinted(self, asked: pl.DataFrame, features: Features, count: int) -> Features:
        """Each neighbour shares its weight among its answers. The best-voted come first."""
        given = self.questions.select(
            place=pl.int_range(pl.len()), answer="answers", each=1 / pl.col("answers").list.len()
        ).explode("answer", empty_as_null=False)
        given = given.with_columns(pl.col("answer").str.replace_all(r"\s+", " ").str.strip_chars())
        given = given.filter(pl.col("answer") != "").group_by("place", "answer").agg(pl.col("each").sum())
        names = given["answer"].unique().sort()
        given = given.with_columns(pl.col("answer").rank("dense") - 1)
        found = self.neighbours(asked)
        parts = found.with_columns(part=pl.col("row") // _QUESTIONS_AT_ONCE).partition_by("part") or [found]
        best = pl.concat(_best_voted(part.join(given, on="place"), count) for part in parts)
        return replace(features, hints=best.with_columns(answer=names.gather(best["answer"])))


def _best_voted(votes: pl.DataFrame, count: int) -> pl.DataFrame:
    # Rounded, since the last digits of a sum depend on how threads shared it out.
    shares = votes.group_by("row", "answer").agg(share=(pl.col("weight") * pl.col("each")).sum().round(9))
    best = shares.sort("row", "share", "answer", descending=[False, True, False])
    return best.filter(pl.int_range(pl.len()).over("row") < count)
