"""An image's meaning as one vector: the mean of the word vectors of its caption, classes and attributes."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from lookonce.store import records
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.reading import Store
from lookonce.store.words import WordVectors


def image_rows(store: Store, sets: Mapping[Kind, FeatureSet], image_ids: pl.Series) -> pl.DataFrame:
    """Each image's name, size, caption and objects. What is unknown or not computed is null."""
    rows = store.images.read(["image_id", "name", "width", "height"], pl.col("image_id").is_in(image_ids.implode()))
    rows = rows.with_columns(pl.col("width", "height").replace(0, None), pl.col("name").replace("", None))
    layouts: dict[Kind, records.Layout] = {"captions": records.IMAGE_CAPTIONS, "objects": records.OBJECTS}
    for kind, layout in layouts.items():
        empty = pl.DataFrame(schema=layout.schema).drop("digest")
        features = store.per_image(sets[kind], image_ids) if kind in sets else empty
        rows = rows.join(features, on="image_id", how="left", maintain_order="left")
    return rows


def image_texts(rows: pl.DataFrame) -> pl.DataFrame:
    """Every `text` about the image in each `row`."""
    rows = rows.with_row_index("row")
    objects = records.flatten_objects(rows.select("row", "objects").drop_nulls())
    attributes = objects.select("row", text="attributes").explode("text", empty_as_null=False)
    return pl.concat([rows.select("row", text="caption").drop_nulls(), objects.select("row", text="class"), attributes])


def image_vectors(rows: pl.DataFrame, vectors: WordVectors) -> np.ndarray:
    texts = image_texts(rows)
    return vectors.directions(texts["text"], texts["row"].to_numpy(), len(rows))
