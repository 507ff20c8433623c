"""Ways to draw the images that a question is not about."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from lookonce.store.errors import LookonceError
from lookonce.store.neighbours import nearest
from lookonce.store.reading import Store
from lookonce.store.records import flatten_objects

Offers = Callable[[int], Iterator[int]]  # for a true image, distractors in the order to try them. It ends.
_TEST_SHARE = 5  # one image in this many of a pool is for test sets
_QUICK_DRAWS = 256


def drawn_from(ids: np.ndarray, random: np.random.Generator) -> Iterator[int]:
    """An id comes as often as it is listed. The whole list is read only if a few draws were not enough."""
    yield from ids[random.integers(len(ids), size=_QUICK_DRAWS)].tolist()
    yield from random.permutation(ids).tolist()


def from_groups(ids: np.ndarray, vectors: np.ndarray, size: int, random: np.random.Generator) -> Offers:
    """Like images form fixed groups, and each stands with its own group, so the true one is never its centre."""
    groups: dict[int, list[int]] = {}
    left = random.permutation(len(ids))
    while len(left) >= size:
        places, scores = nearest(vectors[left], left, vectors[left], left, 4 * size)
        is_taken = np.zeros(len(left), bool)
        for first, near in enumerate(np.where(np.isfinite(scores), places, np.arange(len(left))[:, None])):
            members = [first, *near[~is_taken[near] & (near != first)][: size - 1]]
            if not is_taken[first] and len(members) == size:
                is_taken[members] = True
                groups |= dict.fromkeys(group := ids[left[members]].tolist(), group)
        if not is_taken.any():
            break
        left = left[~is_taken]
    for place in left:  # too few for a group of their own
        groups[ids[place]] = ids[np.argsort(-(vectors @ vectors[place]))[:size]].tolist()
    return lambda true: iter(groups[true])


def read_pool(store: Store, folder: Path, split: str, asked_about: pl.Series) -> pl.DataFrame:
    """The `image_id` and `folder` of the stored images under `folder`. Their bytes decide which split has them."""
    root = f"{folder.resolve()}/"
    rows = store.images.read(["image_id", "path", "digest"]).filter(
        pl.col("path").str.starts_with(root), ~pl.col("image_id").is_in(asked_about.implode())
    )
    if not len(rows):
        raise LookonceError(f"{store.path} has no other images from {folder}. Add them with precompute --images.")
    rows = rows.filter((pl.col("digest") % _TEST_SHARE == 0) == (split == "test")).sort("image_id")
    if not len(rows):
        raise LookonceError(f"--pool {folder} has too few images to leave any for the {split} split. Add more.")
    return rows.select("image_id", folder=pl.col("path").str.strip_prefix(root).str.extract(r"^(.*)/").fill_null(""))


def _words(text: str) -> set[str]:
    """Caltech-256's folders have names such as 145.motorbikes-101."""
    return {word.removesuffix("s") for word in re.findall(r"[^\W\d_]+", unicodedata.normalize("NFC", text).lower())}


def from_other_classes(
    store: Store, pool: pl.DataFrame, true_ids: pl.Series, use: Sequence[str], random: np.random.Generator
) -> Offers:
    """A folder is passed over if its name shares a word with a class that was detected in the true image."""
    if not (found := store.choose("objects", use)):
        raise LookonceError(f"--distractors classes needs objects, and {store.path} has none. Run a --detector.")
    if (pool["folder"] == "").all():
        raise LookonceError("--distractors classes needs a --pool with a folder for each class. Try foreign.")
    rows = store.per_image(found, true_ids)
    if lacking := true_ids.n_unique() - len(rows):
        raise LookonceError(f"{found.name} lacks {lacking:,} of the true images. Add them with precompute.")
    detected = dict(flatten_objects(rows).group_by("image_id").agg(pl.col("class").str.join(" ")).iter_rows())
    names, ids = {image_id: _words(folder) for image_id, folder in pool.iter_rows()}, pool["image_id"].to_numpy()

    def offers(true: int) -> Iterator[int]:
        present = _words(detected.get(true, ""))
        return (other for other in drawn_from(ids, random) if not names[other] & present)

    return offers
