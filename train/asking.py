"""`ask`: one question about one image, or about several."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.store.disk import StrPath
from lookonce.store.drawing import require_drawable, save_weights
from lookonce.store.errors import LookonceError
from lookonce.store.hardware import Precision
from lookonce.store.records import flatten_objects
from lookonce.store.set_files import MOST_IMAGES
from lookonce.store.words import Embed
from lookonce.train.answering import answer_prompts, load_decoder, open_features, run_prompts
from lookonce.train.features import Features, with_vectors
from lookonce.train.hints import HintPool
from lookonce.train.looking import Columns, Look, Looker
from lookonce.train.multi.answering import reader_of, weigh
from lookonce.train.runs import Run
from lookonce.train.settings import require_candidates


def ask(
    run: StrPath,
    image: StrPath | int | Sequence[StrPath | int],
    question: str,
    *,
    store: StrPath | None = None,
    use: Sequence[str] = (),
    caption: str | None = None,
    captioner: str | None = None,
    detector: str | None = None,
    candidates: int | None = None,
    neighbours: bool = False,
    draw: StrPath | None = None,
    overwrite: bool = False,
    device: str | None = None,
    precision: Precision | None = None,
    look: Look | None = None,
    embed: Embed | None = None,
) -> dict[str, Any]:
    """The `answer` and the `prompt` for one question about a cached image or a file. The store is not changed.

    For a new file pass `look=lookonce.precompute.look_at`, and for new words `embed=lookonce.precompute.embed_words`.
    `captioner` and `detector` stand in for sets that were imported, and `caption` replaces the caption.
    `neighbours` adds the training questions that its hints came from.
    A multi-image run takes a list, and adds the `image` that it used and all the `weights`. `draw` pictures them.
    """
    if not (question := " ".join(question.split())):
        raise LookonceError("The question is empty. Give one, in quotes.")
    require_candidates(candidates)
    images = [str(image)] if isinstance(image, str | int | os.PathLike) else list(map(str, image))
    opened = Run.open(run)
    reader = reader_of(opened)
    if not opened.multi and (len(images) != 1 or draw):
        raise LookonceError(f"{run} reads one image, and has no weights to --draw. For several, use multi train.")
    if not 1 <= len(images) <= MOST_IMAGES:
        raise LookonceError(f"Give from 1 to {MOST_IMAGES} images.")
    if neighbours and not (reader and reader.prompts.hints):
        raise LookonceError(f"{run} was trained without hints, so it has no --neighbours. Leave that out.")
    if not reader and (caption or candidates):
        raise LookonceError(f"{run} reads no prompt. Leave out --caption and --candidates.")
    if draw:
        require_drawable(Path(draw), overwrite)
    source, sets = open_features(opened, store, use)
    looker = Looker(source, question, look, {"captions": captioner, "objects": detector}, device)

    result: dict[str, Any] = {}
    best, columns = 0, Columns()
    if opened.multi:
        seen = [looker.columns(each, sets) for each in images]
        weights, answer = weigh(opened, question, seen, device, precision)
        columns = seen[best := weights.index(max(weights))]
        result = {"answer": answer, "image": images[best], "weights": weights}
        if draw:
            shown = [Path(each) if Path(each).is_file() else looker.identify(each) for each in images]
            save_weights(source, shown, weights, Path(draw))
    if not reader:
        return result

    sets = open_features(reader, source.path, use)[1] if opened.multi else sets
    columns = {kind: column for kind, column in columns.items() if kind in sets}
    if caption is not None and "captions" in sets:
        columns["captions"] = pl.Series([caption])
    columns |= looker.columns(images[best], {kind: found for kind, found in sets.items() if kind not in columns})
    asked = pl.DataFrame({"question_id": "1", "image_id": looker.identify(images[best]), "question": question})
    objects = flatten_objects(asked.select("image_id", objects=columns["objects"])) if "objects" in columns else None
    features = with_vectors(Features(columns.get("captions"), objects), source, sets, asked["question"], embed)
    prompts = run_prompts(reader, source, asked, features, device, keep=False)
    decoder = load_decoder(reader, device, precision, show_progress=False)
    answered = answer_prompts(decoder, prompts, candidates or reader.candidates)
    answered = answered if candidates else answered.drop("candidates", strict=False)
    result |= answered.select(pl.col("^(answer|prompt|candidates)$")).row(0, named=True)
    return result | ({"neighbours": HintPool.read(reader.folder).behind(prompts)} if neighbours else {})
