"""Words, and the vectors of texts made from them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from lookonce.store.feature_sets import FeatureSet
from lookonce.store.records import flatten_objects

Embed = Callable[[FeatureSet, list[str]], np.ndarray]  # lookonce.precompute.embed_words


def split_words(texts: pl.Series) -> pl.Series:
    """Each text as a list of lower-case words without punctuation."""
    return texts.str.to_lowercase().str.replace_all(r"[^\w\s]|_", "").str.extract_all(r"\S+")


def distinct_words(texts: pl.Series) -> pl.Series:
    return split_words(texts.unique()).explode(empty_as_null=False).unique().sort().rename("word")


def object_phrase() -> pl.Expr:
    """An object's class, then its attributes."""
    return pl.concat_str("class", pl.col("attributes").list.join(" "), separator=" ").str.strip_chars()


def objects_text(per_image: pl.Series) -> pl.Series:
    """Each image's objects as one text."""
    rows = per_image.rename("objects").to_frame().with_row_index("image")
    texts = flatten_objects(rows.drop_nulls()).with_columns(text=object_phrase()).group_by("image").agg("text")
    return rows.join(texts, on="image", how="left", maintain_order="left")["text"].list.join(" ").fill_null("")


@dataclass(frozen=True)
class WordVectors:
    words: pl.Series
    matrix: np.ndarray

    def missing(self, texts: pl.Series) -> pl.Series:
        words = distinct_words(texts)
        return words.filter(~words.is_in(self.words.implode()))

    def extended(self, words: pl.Series, matrix: np.ndarray) -> "WordVectors":
        return WordVectors(pl.concat([self.words, words]), np.concatenate([self.matrix, matrix]))

    def directions(self, texts: pl.Series, owners: np.ndarray | None = None, count: int = 0) -> np.ndarray:
        """The plain mean of each text's word vectors, scaled to unit length. No known word gives zeros.

        With `owners`, there are `count` results, each for all the texts that it owns.
        """
        from scipy.sparse import csr_array  # slow to import, and most queries need no vectors

        def tally(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
            return csr_array((np.ones(len(rows), np.float32), (np.asarray(rows), np.asarray(columns))), shape=shape)

        distinct = texts if owners is None else texts.unique()
        words = (
            pl.DataFrame({"word": split_words(distinct)}).with_row_index("text").explode("word", empty_as_null=False)
        )
        known = words.join(pl.DataFrame({"word": self.words}).with_row_index("column"), on="word")
        sums = tally(known["text"], known["column"], (len(distinct), len(self.words))) @ self.matrix
        if owners is not None:
            places = texts.replace_strict(distinct, pl.int_range(len(distinct), eager=True), return_dtype=pl.Int64)
            sums = tally(owners, places, (count, len(distinct))) @ sums
        lengths = np.sqrt(np.einsum("ij,ij->i", sums, sums))
        sums /= np.where(lengths > 0, lengths, 1)[:, None]
        return sums
