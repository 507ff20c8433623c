"""The word-vector stage: one vector for each distinct word of the questions, objects, attributes and captions."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from lookonce.precompute import fasttext_files
from lookonce.precompute.recipes import TRAIN_VECTORS, Recipe
from lookonce.store.disk import partial_path, sha256_of_file
from lookonce.store.feature_sets import ARRAY_KINDS, TRAINED_MODEL, FeatureSet
from lookonce.store.messages import say
from lookonce.store.reading import Store
from lookonce.store.records import SHARD_ROWS
from lookonce.store.shard_file import Shard, distinct_texts
from lookonce.store.shards import ShardTable
from lookonce.store.words import distinct_words, objects_text, split_words
from lookonce.store.writing import add_set

_HUB_FILE = "model.bin"


def _texts(store: Store) -> Iterator[pl.Series]:
    """Captions that saw a question are left out: they often hold its answer, which would shape trained vectors."""
    yield store.questions.read(["question"])["question"]
    for chunk in store.images.read(["image_id"]).iter_slices(SHARD_ROWS):
        for found in store.sets:
            if found.keyed_by == "image" and found.kind not in ARRAY_KINDS:
                rows = store.per_image(found, chunk["image_id"])
                yield rows["caption"] if found.kind == "captions" else objects_text(rows["objects"])


def _distinct_texts(table: ShardTable) -> Iterator[pl.Series]:
    """A shard lists each text once, which spares reading millions of objects."""
    column = table.layout.schema.names()[-1]
    for shard in (Shard(path, [column]) for path in table.shards):
        with shard.reporting_damage():
            items = shard.columns[column].get("items")
            for node in [items["class"], items["attributes"]["items"]] if items else [shard.columns[column]]:
                yield pl.Series(distinct_texts(node).to_pylist(), dtype=pl.String)


def missing_words(store: Store, recipe: Recipe) -> list[str]:
    tables = [found.table for found in store.sets if found.keyed_by == "image" and found.kind not in ARRAY_KINDS]
    texts = [
        store.questions.read(["question"])["question"],
        *(texts for table in tables for texts in _distinct_texts(table)),
    ]
    words = set(distinct_words(pl.concat(texts)))
    stored = recipe.feature_set.table.read(["word"])["word"] if recipe.feature_set else pl.Series()
    return sorted(words.difference(stored))


def find_model(recipe: Recipe) -> tuple[Path, str] | None:
    """The model's file and revision, or None if it is yet to be trained."""
    if recipe.model == TRAIN_VECTORS:
        return (recipe.feature_set.folder / TRAINED_MODEL, str(recipe.revision)) if recipe.feature_set else None
    if Path(recipe.model).is_dir():
        raise recipe.source.error("it is a folder, not a file")
    path, revision = recipe.source.fetch(recipe.revision, [_HUB_FILE])
    path = path if recipe.source.is_local else path / _HUB_FILE
    if not path.exists():
        raise recipe.source.error(f"it has no {_HUB_FILE}")
    fasttext_files.check_file(path)
    return path, revision


def add_vectors(store: Store, recipe: Recipe, model: tuple[Path, str] | None, words: list[str]) -> None:
    """A trained model is fitted once, so that a word's vector never changes. Later words get theirs from n-grams."""
    with partial_path(store.path / "sets") as folder:
        provenance = {"model": recipe.source.address, "settings": {}}
        if model is None:
            say("Training word vectors on the store's text.")
            folder.mkdir()
            sentences = (sentence for texts in _texts(store) for sentence in split_words(texts).list.join(" "))
            fasttext_files.train_model(filter(None, sentences), folder / TRAINED_MODEL)
            model = folder / TRAINED_MODEL, sha256_of_file(folder / TRAINED_MODEL)
        if recipe.model == TRAIN_VECTORS:
            provenance = {"model": TRAIN_VECTORS, "settings": fasttext_files.TRAINING_SETTINGS}
        path, revision = model
        say(f"Looking up {len(words):,} words in {path.name}.")
        matrix = fasttext_files.look_up(path, words)
        if unknown := int((~matrix.any(axis=1)).sum()):
            say(f"{unknown:,} of them have no vector there, and will count for nothing in similarities.")
        target = recipe.feature_set or FeatureSet.create(
            folder, "vectors", "word", provenance | {"revision": revision}, matrix.shape[1]
        )
        target.table.append(pl.DataFrame({"word": words, "vector": matrix}))
        if recipe.feature_set is None:
            add_set(store, target, "trained-vectors" if recipe.model == TRAIN_VECTORS else Path(recipe.model).name)


def embed_words(vectors: FeatureSet, words: list[str]) -> np.ndarray:
    """Vectors for words that the store has not seen, from the model that made the set."""
    model = find_model(Recipe.of(vectors))
    assert model is not None
    return fasttext_files.look_up(model[0], words)
