"""Published caption files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from lookonce.store.errors import LookonceError
from lookonce.store.messages import say
from lookonce.store.object_files import Pixels, SizeByImage
from lookonce.store.question_files import Id, Text, id_text
from lookonce.store.text_files import Record, read_records

IdKind = Literal["image", "question"]
_EXPECTED = "captions: records of image_id and caption, OSCAR's TSV, or a dictionary from id to caption"


class _Caption(msgspec.Struct):
    caption: Text
    conf: float = 0.0


class _Row(msgspec.Struct):
    caption: Text | None  # an export has None for an image without one
    image_id: Id | None = None
    question_id: Id | None = None
    name: str | None = None
    width: Pixels | None = None
    height: Pixels | None = None


class _CocoImage(msgspec.Struct):
    id: Id
    width: Pixels = 0
    height: Pixels = 0


@dataclass
class CaptionFile:
    path: Path
    id_kind: IdKind | None = None  # None for a bare dictionary, whose ids could be either
    captions: dict[str, str] = field(default_factory=dict)
    image_of_question: dict[str, str] = field(default_factory=dict)
    sizes: SizeByImage = field(default_factory=dict)
    names: dict[str, str | None] = field(default_factory=dict)
    passed_over: int = 0

    def add(self, record: Record, key: str, id_kind: IdKind | None, caption: str) -> None:
        if self.captions and id_kind != self.id_kind:
            raise LookonceError(f"{record.where}: the file mixes captions of images and of questions. Split it in two.")
        self.id_kind = id_kind
        caption = " ".join(caption.split())
        self.passed_over += self.captions.setdefault(key, caption) != caption


def read_captions(path: Path) -> CaptionFile:
    file = CaptionFile(path)
    for record in read_records(path):
        if record.key is not None:
            _add_keyed(file, record, "image")
        elif isinstance(record.value, dict) and not record.value.keys() & {"annotations", "caption", "image_id"}:
            for entry in record.entries():
                _add_keyed(file, entry, None)
        else:
            _add_listed(file, record)
    if not file.captions:
        raise LookonceError(f"{path} holds no captions. Check that it is the right file.")
    if file.passed_over:
        say(f"{path} has several captions for some ids. The first is kept, and {file.passed_over:,} are passed over.")
    return file


def _add_keyed(file: CaptionFile, record: Record, id_kind: IdKind | None) -> None:
    value = record.parse(Text | _Caption | Annotated[list[Text | _Caption], msgspec.Meta(min_length=1)], _EXPECTED)
    candidates = value if isinstance(value, list) else [value]
    captions = [_Caption(candidate) if isinstance(candidate, str) else candidate for candidate in candidates]
    file.add(record, str(record.key), id_kind, max(captions, key=lambda caption: caption.conf).caption)


def _add_listed(file: CaptionFile, document: Record) -> None:
    for record in document.items("annotations"):
        row = record.parse(_Row, _EXPECTED)
        if row.caption is None:
            continue
        if row.question_id is not None:
            file.add(record, id_text(row.question_id), "question", row.caption)
            if row.image_id is not None:
                file.image_of_question[id_text(row.question_id)] = id_text(row.image_id)
        elif row.image_id is not None:
            file.add(record, id_text(row.image_id), "image", row.caption)
            file.sizes[id_text(row.image_id)] = (row.width or 0, row.height or 0)
            file.names[id_text(row.image_id)] = row.name
        else:
            raise LookonceError(f"{record.where} has no image_id or question_id. Add the one that the caption is for.")
    if isinstance(document.value, dict) and "images" in document.value:
        for record in document.items("images"):
            image = record.parse(_CocoImage, "COCO's list of images, each with id, width and height")
            file.sizes[id_text(image.id)] = (image.width, image.height)
