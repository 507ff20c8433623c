"""The features of one image that a user names: from the store, or else by looking at its file."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from lookonce.store.errors import LookonceError
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.image_ids import digest_of, id_of_name
from lookonce.store.reading import Store
from lookonce.store.records import NO_DIGEST, NO_IMAGE
from lookonce.train.features import Sets

Columns = dict[Kind, pl.Series]  # one row of each
# lookonce.precompute.look_at
Look = Callable[[Path, str, Store, Sets, dict[Kind, str | None], str | None], Columns]


@dataclass(frozen=True)
class Looker:
    store: Store
    question: str
    look: Look | None
    stand_ins: dict[Kind, str | None]
    device: str | None

    def identify(self, image: str) -> int:
        """A file is found by its bytes, or by its name if the store has only imported features for that name."""
        if not (path := Path(image)).is_file():
            return self.store.find_image(image)
        same_name = (pl.col("digest") == NO_DIGEST) & (pl.col("image_id") == id_of_name(path.name))
        same_bytes = pl.col("digest") == pl.lit(digest_of(path.read_bytes()), pl.UInt64)
        return next(
            iter(self.store.images.read(["image_id", "digest"]).filter(same_bytes | same_name)["image_id"]), NO_IMAGE
        )

    def columns(self, image: str, sets: Sets) -> Columns:
        image_id, path, captioner = self.identify(image), Path(image), self.stand_ins["captions"]
        columns: Columns = {}
        unseen: Sets = {}
        for kind, found in sets.items():
            if kind == "vectors":
                continue
            if image_id != NO_IMAGE and len(cached := self._cached(found, image_id)):
                columns[kind] = cached
            elif found.keyed_by == "question" and not (path.is_file() and (captioner or not found.is_imported)):
                raise LookonceError(
                    f"The captions in {found.name} were each written for one question, and this is not one of them. "
                    f"Give --caption TEXT, or the image's file{' and a --captioner' * found.is_imported}."
                )
            elif not path.is_file():
                raise LookonceError(
                    f"The set {found.name} lacks image {image}. Add it with precompute, or give its file."
                )
            else:
                unseen[kind] = found
        if not unseen:
            return columns
        if self.look is None:
            raise LookonceError(f"{path} is not in the store. Pass look=lookonce.precompute.look_at to look at it.")
        return columns | self.look(path, self.question, self.store, unseen, self.stand_ins, self.device)

    def _cached(self, found: FeatureSet, image_id: int) -> pl.Series:
        if found.keyed_by == "question":
            caption = self.store.question_captions(found, image_id).get(self.question)
            return pl.Series([caption], dtype=pl.String).drop_nulls()
        return self.store.per_image(found, pl.Series([image_id])).to_series(1)
