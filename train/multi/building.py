"""`multi build`: from ordinary questions to a multi-image set."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from lookonce.store.disk import StrPath, require_free
from lookonce.store.errors import LookonceError, listing, require_choice
from lookonce.store.messages import say
from lookonce.store.reading import Store
from lookonce.store.set_files import MOST_IMAGES, images_of, write_set
from lookonce.train.dataset import read_labelled
from lookonce.train.multi.distractors import Offers, drawn_from, from_groups, from_other_classes, read_pool
from lookonce.train.multi.sight import read_arrays, read_texts, text_sets
from lookonce.train.sentences import SentenceEncoder

Distractors = Literal["random", "hard", "foreign", "classes"]
_PATIENCE = 200


def multi_build(
    store: StrPath,
    questions: StrPath,
    annotations: StrPath | None,
    out: StrPath,
    *,
    distractors: Distractors | None = None,
    size: int = 4,
    true_images: int = 1,
    pool: StrPath | None = None,
    split: Literal["train", "test"] | None = None,
    seed: int = 0,
    encoder: StrPath | None = None,
    use: Sequence[str] = (),
    overwrite: bool = False,
    device: str | None = None,
) -> dict[str, Any]:
    """Gives each question `size` images, in shuffled slots, and writes them to `out` as JSON Lines.

    `random` and `hard` distractors are the questions' own images. `foreign` and `classes` come from the stored images
    under the folder `pool`, from the part of it that `split` names.
    Up to `true_images` are true: the question's own, and others that have the same question with the same answer.
    """
    distractors = distractors or ("foreign" if pool else "random")
    require_choice("--distractors", distractors, get_args(Distractors))
    require_choice("--split", split or "train", ("train", "test"))
    if not (1 <= true_images < size <= MOST_IMAGES and seed >= 0):
        raise LookonceError(f"--size must be from 2 to {MOST_IMAGES}, --true-images below it, and --seed from 0 up.")
    if distractors in ("foreign", "classes") and not (pool and split):
        raise LookonceError(
            f"--distractors {distractors} needs --pool DIR, and --split train or test so that the two share no images."
        )
    if distractors in ("random", "hard") and pool:
        raise LookonceError(f"--distractors {distractors} draws from the questions' own images. Leave out --pool.")
    require_free("--out", Path(out), overwrite)
    opened, random = Store.open(store), np.random.default_rng(seed)
    asked = read_labelled(opened, questions, annotations or questions)
    known = opened.images.read(["image_id"])["image_id"]
    if len(missing := asked.filter(~pl.col("image_id").is_in(known.implode()))["image"].unique(maintain_order=True)):
        raise LookonceError(
            f"{store} lacks {len(missing):,} of the images asked about: {listing(missing)}. Add them with precompute."
        )

    others = read_pool(opened, Path(pool), str(split), asked["image_id"]) if pool else asked
    if distractors == "hard":
        ids = asked["image_id"].unique().sort()
        offers = from_groups(ids.to_numpy(), _image_vectors(opened, ids, encoder, use, device), size, random)
    elif distractors == "classes":
        offers = from_other_classes(opened, others, asked["image_id"], use, random)
    else:
        # An image is a distractor as often as it is the true one, so how often it comes gives nothing away.
        listed = others["image_id"].to_numpy()

        def offers(_: int, /) -> Any:
            return drawn_from(listed, random)

    rows = _draw(asked, offers, size, true_images, random)
    write_set(Path(out), rows)
    return {"out": str(out), "questions": len(rows), "images": len(images_of(rows)), "distractors": distractors}


def _image_vectors(
    store: Store, ids: pl.Series, encoder: StrPath | None, use: Sequence[str], device: str | None
) -> np.ndarray:
    if sets := text_sets(store, use):
        say(f"Comparing images by the text of {' and '.join(found.name for found in sets.values())}.")
        return SentenceEncoder.named(str(encoder) if encoder else None).vectors(
            store, read_texts(store, sets, ids), device
        )
    sets = store.array_sets(use, regions=False, grids=True)
    say(f"Comparing images by the mean of their cells in {sets['grids'].name}.")
    arrays = read_arrays(store, sets, ids)
    means = np.stack([arrays(image_id)["grids"].mean(0, dtype=np.float32) for image_id in ids])
    means -= means.mean(0)
    return means / np.linalg.norm(means, axis=1, keepdims=True).clip(min=1e-9)


def _draw(asked: pl.DataFrame, offers: Offers, size: int, most_true: int, random: np.random.Generator) -> pl.DataFrame:
    own = asked["image_id"].to_list()
    keys = [
        (text.lower(), Counter(answers).most_common(1)[0][0]) for text, answers in asked["question", "answers"].rows()
    ]
    alike = defaultdict(list)
    for key, image_id in zip(keys, own, strict=True):
        alike[key].append(image_id)
    twins = {key: (np.unique(ids), set(ids)) for key, ids in alike.items()}
    slots, truths = [], []
    for question_id, image_id, key in zip(asked["question_id"], own, keys, strict=True):
        listed, also_true = twins[key]
        drawn = random.choice(listed, min(most_true, len(listed)), replace=False).tolist()
        chosen = dict.fromkeys([image_id, *drawn])
        truths.append(list(chosen)[:most_true])
        chosen, last_resort = dict.fromkeys(truths[-1]), []
        for tried, other in enumerate(offers(image_id)):
            # One that fits the question as well as the true image does is a poor distractor, but better than none.
            if other in also_true and tried < _PATIENCE:
                last_resort.append(other)
            elif len(chosen := chosen | {other: None}) == size:
                break
        if len(images := list(chosen | dict.fromkeys(last_resort))[:size]) < size:
            raise LookonceError(f"Question {question_id} has too few images to draw from. Add more, or lower --size.")
        slots.append(random.permutation(images).tolist())
    return asked.with_columns(image_ids=pl.Series(slots), true_image_ids=pl.Series(truths))
