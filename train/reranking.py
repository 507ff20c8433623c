"""Ordering each question's objects, for a whole dataset at once."""

import numpy as np
import polars as pl

from lookonce.store.words import WordVectors, object_phrase
from lookonce.train.settings import PromptOptions

_QUESTIONS_AT_ONCE = 1024  # bounds the memory that gathered vectors take


def rank_objects(
    questions: pl.DataFrame, objects: pl.DataFrame, options: PromptOptions, vectors: WordVectors | None = None
) -> pl.DataFrame:
    """The top objects of each question, best first.

    To the objects' columns it adds `row` (the question's position), `score`, and `text`: the class, with the
    attributes if they are to be written.
    """
    pairs = questions.select("image_id").with_row_index("row").join(objects, on="image_id", maintain_order="left_right")
    classes = pairs.with_columns(text="class")
    written = classes if options.format == "objects" else pairs.with_columns(text=object_phrase())
    if options.rank == "confidence":
        return _best(written, pl.col("conf"), options)
    if options.rank == "area":
        x1, y1, x2, y2 = (pl.col("rect").arr.get(corner) for corner in range(4))
        return _best(written, (x2 - x1) * (y2 - y1), options)

    assert vectors is not None
    asked = vectors.directions(questions["question"])
    ranked = _best(written, _similarity(written, asked, vectors), options)
    if options.rank == "similarity" or written["text"].equals(classes["text"]):
        return ranked
    bare = _best(classes, _similarity(classes, asked, vectors), options)
    wholes = [top.group_by("row", maintain_order=True).agg(pl.col("text").str.join(" ")) for top in (bare, ranked)]
    bare_wins = _similarity(wholes[0], asked, vectors) > _similarity(wholes[1], asked, vectors)
    takes_bare = pl.col("row").is_in(wholes[0]["row"].filter(bare_wins).implode())
    return pl.concat([bare.filter(takes_bare), ranked.filter(~takes_bare)]).sort("row", maintain_order=True)


def _best(pairs: pl.DataFrame, score: pl.Expr | pl.Series, options: PromptOptions) -> pl.DataFrame:
    """Ties go to the higher confidence, and then to the stored order."""
    ranked = pairs.with_columns(score=score).sort(
        "row",
        pl.col("score").fill_nan(None),
        pl.col("conf").fill_nan(None),
        descending=[False, True, True],
        nulls_last=True,
        maintain_order=True,
    )
    return ranked if options.top_k == "all" else ranked.filter(pl.int_range(pl.len()).over("row") < options.top_k)


def _similarity(pairs: pl.DataFrame, asked: np.ndarray, vectors: WordVectors) -> pl.Series:
    """The cosine of each `text` with the question in its `row`. Equal texts are scored once, so they tie exactly."""
    distinct = pairs.select("row", "text").unique(maintain_order=True)
    scores = [np.empty(0, np.float32)]
    for chunk in distinct.with_columns(chunk=pl.col("row") // _QUESTIONS_AT_ONCE).partition_by("chunk"):
        texts = chunk["text"].unique().sort()
        directions = vectors.directions(texts)[chunk["text"].rank("dense").to_numpy() - 1]
        scores.append(np.einsum("ij,ij->i", directions, asked[chunk["row"].to_numpy()]))
    scored = distinct.with_columns(score=np.concatenate(scores))
    return pairs.select("row", "text").join(scored, on=["row", "text"], how="left", maintain_order="left")["score"]
