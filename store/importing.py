"""Taking published captions and objects into a store."""

import os
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from lookonce.store import records
from lookonce.store.caption_files import CaptionFile, IdKind, read_captions
from lookonce.store.disk import StrPath, as_paths, partial_path, sha256_of_file
from lookonce.store.errors import LookonceError, listing, require_choice
from lookonce.store.feature_sets import FeatureSet
from lookonce.store.image_ids import ImageNames
from lookonce.store.messages import progress, say
from lookonce.store.object_files import read_objects
from lookonce.store.reading import Store
from lookonce.store.records import SHARD_ROWS, regions_column
from lookonce.store.region_files import read_regions
from lookonce.store.summary import describe_set
from lookonce.store.writing import add_set, writing


def import_features(
    store: StrPath,
    captions: StrPath | Sequence[StrPath] = (),
    objects: StrPath | Sequence[StrPath] = (),
    regions: StrPath | Sequence[StrPath] = (),
    caption_ids: IdKind | None = None,
) -> dict[str, Any]:
    """Files of one kind form one feature set. If any file is bad, nothing is added.

    `caption_ids` says whether a bare dictionary is keyed by "image" or "question", where the store cannot tell.
    """
    require_choice("--caption-ids", caption_ids or "image", ("image", "question"))
    caption_paths, object_paths, region_paths = as_paths(captions), as_paths(objects), as_paths(regions)
    if not (paths := [*caption_paths, *object_paths, *region_paths]):
        raise LookonceError("There is nothing to import. Give --captions FILE, --objects FILE or --regions FILE.")
    for path in paths:
        if not path.is_file():
            raise LookonceError(f"{path} is not a file. Check the path.")
    caption_files = [read_captions(path) for path in caption_paths]

    with writing(store) as opened, ExitStack() as cleanup:
        images, drafts = _MentionedImages(opened), []
        if object_paths:
            folder = cleanup.enter_context(partial_path(opened.path / "sets"))
            drafts.append(_draft_objects(folder, object_paths, images))
        if region_paths:
            folder = cleanup.enter_context(partial_path(opened.path / "sets"))
            drafts.append(_draft_regions(folder, region_paths, images))
        if caption_files:
            folder = cleanup.enter_context(partial_path(opened.path / "sets"))
            drafts.append(_draft_captions(folder, caption_files, caption_ids, opened, images))
        opened.images.append(images.changed_rows())
        added = [_add_once(opened, draft) for draft in drafts]
        return {"images": len(opened.images), "sets": [describe_set(opened, found) for found in added]}


class _MentionedImages:
    """The images that the files speak of, with any sizes that they give."""

    def __init__(self, store: Store) -> None:
        self.names: ImageNames = store.image_names()
        self._stored = store.images.read()
        self._mentioned: dict[int, tuple[str, int, int]] = {}

    def add(self, key: str, size: tuple[int, int] = (0, 0), name: str | None = None) -> int:
        image_id = self.names.identify(key)
        known_name, *known_size = self._mentioned.get(image_id, ("" if key.isdigit() else key, 0, 0))
        width, height = size if all(size) else known_size
        self._mentioned[image_id] = (name or known_name, width, height)
        return image_id

    def size(self, key: str) -> tuple[int, int]:
        _, width, height = self._mentioned[image_id := self.add(key)]
        return (width, height) if width else self._stored_sizes.get(image_id, (0, 0))

    @cached_property
    def _stored_sizes(self) -> dict[int, tuple[int, int]]:
        return {row[0]: row[1:] for row in self._stored.select("image_id", "width", "height").iter_rows()}

    def ids(self) -> set[int]:
        return {*self._stored["image_id"], *self._mentioned}

    def changed_rows(self) -> pl.DataFrame:
        """New images, and known ones whose size was missing."""
        rows = [(image_id, *rest, records.NO_DIGEST, "", 0, 0) for image_id, rest in self._mentioned.items()]
        mentioned = pl.DataFrame(rows, schema=records.IMAGES.schema, orient="row")
        sizes = mentioned.filter(pl.col("width") > 0).select("image_id", "width", "height")
        sized = self._stored.filter(pl.col("width") == 0).drop("width", "height").join(sizes, on="image_id")
        new = mentioned.join(self._stored, on="image_id", how="anti", maintain_order="left")
        return pl.concat([new, sized.select(new.columns)])


def _provenance(paths: Sequence[Path]) -> dict[str, Any]:
    return {"files": [{"name": path.name, "sha256": sha256_of_file(path)} for path in paths]}


def _add_once(store: Store, draft: FeatureSet) -> FeatureSet:
    for found in store.sets:
        if found.fingerprint == draft.fingerprint:
            if len(found.table) < len(draft.table):
                say(f"Restoring the {len(draft.table) - len(found.table):,} rows that {found.name} had lost.")
                kept = found.table.read(keys := list(found.table.layout.keys))
                for rows in draft.table.chunks():
                    found.table.append(rows.join(kept, on=keys, how="anti"))
            else:
                say(f"These {draft.kind} are already in the store, as {found.name}.")
            return found
    stems = [file["name"].removesuffix(".gz").rpartition(".")[0] for file in draft.provenance["files"]]
    shared = os.path.commonprefix(stems)  # noqa: RUF071 (these are names, not paths)
    return add_set(store, draft, shared.strip("-_.") or draft.kind)


def _conflict(where: str, what: str) -> LookonceError:
    return LookonceError(
        f"{where}: {what} was already given, with other content. "
        "Remove one of the two, or import the files in separate calls to keep them as separate sets."
    )


def _draft_objects(folder: Path, paths: Sequence[Path], images: _MentionedImages) -> FeatureSet:
    draft = FeatureSet.create(folder, "objects", "image", _provenance(paths))
    content_hashes: dict[int, int] = {}
    pending: dict[int, list[dict[str, Any]]] = {}

    def flush() -> None:
        rows = pl.DataFrame({"image_id": list(pending), "objects": records.objects_column(list(pending.values()))})
        draft.table.append(rows.with_columns(digest=records.NO_DIGEST))
        pending.clear()

    with progress("Reading objects", None, "images") as bar:
        for image in (image for path in paths for image in read_objects(path)):
            image_id = images.add(image.key, image.size, image.name)
            if image.objects is None:
                continue
            content = hash(msgspec.msgpack.encode(image.objects))
            if image_id not in content_hashes:
                pending[image_id] = image.objects
                bar.update()
            if content_hashes.setdefault(image_id, content) != content:
                raise _conflict(image.where, f"image {image.key}")
            if len(pending) == SHARD_ROWS:
                flush()
        flush()
    if not content_hashes:
        raise LookonceError(f"There are no objects in {listing(paths)}. Give a file of objects too.")
    return draft


def _draft_regions(folder: Path, paths: Sequence[Path], images: _MentionedImages) -> FeatureSet:
    """The files run to tens of gigabytes, so no more than one shard's rows are held."""
    draft: FeatureSet | None = None
    content_hashes: dict[int, int] = {}
    pending: dict[int, np.ndarray] = {}

    def flush(draft: FeatureSet) -> None:
        column = regions_column([rows.reshape(-1, draft.dimensions) for rows in pending.values()])
        draft.table.append(
            pl.DataFrame({"image_id": list(pending), "regions": column}).with_columns(digest=records.NO_DIGEST)
        )
        pending.clear()

    with progress("Reading regions", None, "images") as bar:
        for image in (image for path in paths for image in read_regions(path, images.size)):
            if width := image.regions.shape[1]:
                draft = draft or FeatureSet.create(folder, "regions", "image", _provenance(paths), width)
                if width != draft.dimensions:
                    raise LookonceError(
                        f"{image.where}: a region has {width:,} numbers, and earlier ones {draft.dimensions:,}. "
                        "Import each detector's files in their own call."
                    )
                if len(pending) >= draft.table.layout.shard_rows:
                    flush(draft)
            image_id, content = images.add(image.key, name=image.name), zlib.crc32(image.regions.tobytes())
            if image_id not in content_hashes:
                pending[image_id] = image.regions
                bar.update()
            if content_hashes.setdefault(image_id, content) != content:
                raise _conflict(image.where, f"image {image.key}")
    if draft is None:
        raise LookonceError(f"There are no region features in {listing(paths)}. Check that it is the right file.")
    if pending:
        flush(draft)
    return draft


def _draft_captions(
    folder: Path, files: Sequence[CaptionFile], caption_ids: IdKind | None, store: Store, images: _MentionedImages
) -> FeatureSet:
    questions = store.questions.read(["question_id", "image_id"])
    for file in files:
        if caption_ids and file.id_kind not in (None, caption_ids):
            raise LookonceError(f"{file.path} says that it is keyed by {file.id_kind} id. Leave out --caption-ids.")
    kinds = {file.id_kind or caption_ids for file in files} - {None}
    if bare := [file for file in files if not (file.id_kind or caption_ids)]:
        kinds |= _kinds_of_bare_ids(bare, questions, images)
    if len(kinds) > 1:
        raise LookonceError(
            f"Of {listing(file.path for file in files)}, some are keyed by image and some by question. "
            "Import each kind in its own call."
        )
    keyed_by: IdKind = "image" if kinds == {"image"} else "question"

    # Tying a caption to its question's image keeps it from another dataset's question with the same id.
    image_of = dict(questions.unique("question_id", keep="none").iter_rows())
    captions: dict[tuple[Any, int], str] = {}
    for file in files:
        for key, caption in file.captions.items():
            if keyed_by == "image":
                row: tuple[Any, int] = (
                    images.add(key, file.sizes.get(key, (0, 0)), file.names.get(key)),
                    records.NO_DIGEST,
                )
            elif key in file.image_of_question:
                row = (key, images.add(file.image_of_question[key]))
            else:
                row = (key, image_of.get(key, records.NO_IMAGE))
            if captions.setdefault(row, caption) != caption:
                raise _conflict(str(file.path), f"the caption of {keyed_by} {key}")
    draft = FeatureSet.create(folder, "captions", keyed_by, _provenance([file.path for file in files]))
    rows = [(*row, caption) for row, caption in captions.items()]
    draft.table.append(pl.DataFrame(rows, schema=draft.table.layout.schema, orient="row"))
    return draft


def _kinds_of_bare_ids(files: Sequence[CaptionFile], questions: pl.DataFrame, images: _MentionedImages) -> set[IdKind]:
    """Judges by what the store knows. Ids of the two kinds overlap by chance, so a few matches prove nothing."""
    question_ids, image_ids = set(questions["question_id"]), images.ids() | set(questions["image_id"])
    kinds: set[IdKind] = set()
    undecided = []
    for file in files:
        count = len(file.captions)
        as_questions = len(question_ids & file.captions.keys())
        as_images = sum(images.names.identify(key) in image_ids for key in file.captions)
        if question_ids:
            fits_questions = 2 * as_questions > min(count, len(question_ids))
            fits_images = 2 * as_images > min(count, len(image_ids))
        else:
            fits_questions, fits_images = False, as_images == count
        if fits_questions == fits_images:
            undecided.append((file, count, as_images, as_questions))
        else:
            kinds.add("question" if fits_questions else "image")
    if not kinds:
        file, count, as_images, as_questions = undecided[0]
        raise LookonceError(
            f"{file.path} does not say whether its ids are of images or of questions, and the store cannot tell: "
            f"of {count:,} ids it knows {as_images:,} as images and {as_questions:,} as questions. "
            "Say which with --caption-ids question or --caption-ids image."
        )
    return kinds
