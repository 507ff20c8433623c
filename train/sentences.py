"""Sentence vectors, computed on first need and kept in the store."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from lookonce.store.hardware import choose_hardware, import_torch
from lookonce.store.messages import progress
from lookonce.store.model_files import ModelSource
from lookonce.store.reading import Store
from lookonce.store.records import SHARD_ROWS
from lookonce.store.words import object_phrase
from lookonce.train.settings import DEFAULT_ENCODER
from lookonce.train.tokenizing import Tokenizer

_MOST_TOKENS = 256


def image_texts(image_ids: pl.Series, captions: pl.Series | None, objects: pl.DataFrame | None) -> pl.Series:
    """For each id: its caption, and then its distinct objects, the most confident first."""
    rows = image_ids.rename("image_id").to_frame().with_columns(caption=pl.lit(captions, pl.String))
    if objects is not None:
        ordered = objects.sort(pl.col("conf").fill_nan(0), descending=True, maintain_order=True)
        phrases = ordered.group_by("image_id").agg(objects=object_phrase().unique(maintain_order=True).str.join(", "))
        rows = rows.join(phrases, on="image_id", how="left", maintain_order="left")
    return rows.select(pl.concat_str(pl.exclude("image_id"), separator=" ", ignore_nulls=True)).to_series()


def sentence_tokens(tokenizer: Tokenizer, texts: list[str]) -> list[np.ndarray]:
    rows = tokenizer.encode(texts)
    return [np.array([*tokenizer.prefix, *row[:_MOST_TOKENS], *tokenizer.suffix]) for row in rows]


@dataclass(frozen=True)
class SentenceEncoder:
    model: str
    revision: str

    @staticmethod
    def source_of(model: str) -> ModelSource:
        return ModelSource(model, "--encoder", f"{DEFAULT_ENCODER} or a local folder. With --hints 0, train needs none")

    @classmethod
    def named(cls, model: str | None, revision: str | None = None) -> "SentenceEncoder":
        source = cls.source_of(model or DEFAULT_ENCODER)
        revision = revision or (source.local_revision() if source.is_local else source.description().name)
        return cls(source.address, revision)

    def vectors(self, store: Store, texts: pl.Series, device: str | None, keep: bool = True) -> np.ndarray:
        """Of unit length. New ones are added to the store, unless `keep` is false or it is read-only."""
        distinct, table = texts.unique(maintain_order=True).rename("text"), store.sentences(self.revision)
        parts = [table.read(where=pl.col("text").is_in(distinct.implode()))] if table else []
        missing = distinct.filter(~distinct.is_in(parts[0]["text"].implode())) if parts else distinct
        if len(missing):
            parts += self._compute(store, missing, device, keep)
        known = pl.concat(parts)
        rows = texts.rename("text").to_frame().join(known, on="text", how="left", maintain_order="left")
        return rows["vector"].to_numpy().astype(np.float32)

    def _compute(self, store: Store, texts: pl.Series, device: str | None, keep: bool) -> list[pl.DataFrame]:
        hardware = choose_hardware(import_torch(), device, None)
        from lookonce.train.text_encoder import TextEncoder

        source = self.source_of(self.model)
        folder = source.fetch(self.revision)[0]
        encoder, tokenizer = TextEncoder.load(source, folder, hardware).eval(), Tokenizer(source, folder)
        texts, parts = texts.to_frame().sort(pl.col("text").str.len_bytes(), "text").to_series(), []
        with progress("Sentence vectors", len(texts), "texts", quiet=not keep) as bar:
            for chunk in texts.to_frame().iter_slices(SHARD_ROWS):
                matrix = encoder.all_vectors(sentence_tokens(tokenizer, chunk["text"].to_list()), bar.update)
                parts.append(chunk.with_columns(vector=pl.Series(matrix.astype(np.float16))))
                if keep:
                    with suppress(OSError):  # a store on a read-only disk can still be trained on
                        store.add_sentences(self.revision, parts[-1])
        return parts
