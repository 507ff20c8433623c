"""Text to token ids, a distinct word at a time."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.store.model_files import ModelSource
from lookonce.store.shard_file import list_column


def reader_source(model: str) -> ModelSource:
    return ModelSource(model, "--model", "google/flan-t5-base, google/flan-t5-small or a local folder")


@lru_cache(maxsize=4)
def _load(folder: Path, _changed_at: int) -> Any:
    """Loading takes as long as building a dataset's prompts, and a notebook or a sweep asks many times."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


class Tokenizer:
    """Subword tokenizers never join across a space, so a dataset's few thousand words are all that need encoding."""

    def __init__(self, source: ModelSource, folder: Path | None = None) -> None:
        folder = folder or source.description()
        with source.loading("a model that reads text"):
            self.backend = _load(folder.resolve(), max(file.stat().st_ctime_ns for file in folder.iterdir()))
        if not self.backend.is_fast:
            raise source.error("its tokenizer does not run on the tokenizers library")
        bare, framed = (self.backend("a", add_special_tokens=frame)["input_ids"] for frame in (False, True))
        start = framed.index(bare[0])
        self.prefix, self.suffix = framed[:start], framed[start + len(bare) :]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Text that spells a special token, such as </s>, becomes the unknown token and so stays text."""
        special, unknown = set(self.backend.all_special_ids), self.backend.unk_token_id
        encodings = self.backend.backend_tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return [[unknown if token in special else token for token in encoding.ids] for encoding in encodings]

    def encode_answers(self, texts: Sequence[str]) -> list[tuple[int, ...]]:
        return [(*self.prefix, *row, *self.suffix) for row in self.encode(texts)]

    def encode_words(self, words: pl.Series) -> pl.Series:
        """Each word's tokens. A word that is not first in its text must come with its leading space."""
        distinct = words.unique().rename("word").to_frame()
        table = distinct.with_columns(tokens=list_column(self.encode(distinct["word"].to_list())))
        return words.rename("word").to_frame().join(table, on="word", how="left", maintain_order="left")["tokens"]

    def decode(self, rows: Sequence[Sequence[int]]) -> list[str]:
        return [self.backend.decode(row, skip_special_tokens=True).strip() for row in rows]
