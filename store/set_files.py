"""Multi-image sets, in which each question comes with several images, and predictions for them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import polars as pl
import pyarrow as pa

from lookonce.store.disk import StrPath, atomically
from lookonce.store.errors import LookonceError
from lookonce.store.question_files import Id, Text, id_text, public_id
from lookonce.store.text_files import Record, read_records

MOST_IMAGES = 100
_ImageId = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_SCHEMA: dict[str, Any] = {
    "question_id": pl.String,
    "question": pl.String,
    "image_ids": pl.List(pl.Int64),
    "true_image_ids": pl.List(pl.Int64),
    "answers": pl.List(pl.String),
}


class _Row(msgspec.Struct):
    image_ids: Annotated[list[_ImageId], msgspec.Meta(min_length=1, max_length=MOST_IMAGES)]
    question_id: Id
    question: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=100_000)]
    true_image_ids: list[_ImageId] = []
    answers: list[Text | int | float] = []


class _Prediction(msgspec.Struct):
    question_id: Id
    image_id: _ImageId
    answer: str | int


def _rows(path: StrPath, shape: type, expected: str) -> Iterator[tuple[Record, str, Any]]:
    seen = set()
    for record in (record for document in read_records(Path(path)) for record in document.items()):
        row = record.parse(shape, expected)
        if (key := id_text(row.question_id)) in seen:
            raise LookonceError(f"{record.where}: question id {key} was already given. Keep one row for it.")
        seen.add(key)
        yield record, key, row


def read_set(path: StrPath, labelled: bool = True) -> pl.DataFrame:
    rows = []
    for record, key, row in _rows(path, _Row, "a multi-image set, as 'lookonce multi build' writes"):
        if len(set(row.image_ids)) < len(row.image_ids) or not set(row.true_image_ids) <= set(row.image_ids):
            raise LookonceError(f"{record.where}: image_ids must hold each true image, and none twice. Mend the row.")
        if labelled and not (row.true_image_ids and row.answers):
            raise LookonceError(f"{record.where} lacks true_image_ids or answers. Give a set that has them.")
        trues, answers = list(dict.fromkeys(row.true_image_ids)), list(map(str, row.answers))
        rows.append((key, " ".join(row.question.split()), row.image_ids, trues, answers))
    if not rows:
        raise LookonceError(f"{path} holds no questions. Check that it is the right file.")
    # By way of Arrow, which turns Python's lists into columns several times as fast.
    columns = (pl.Series(pa.array(column)) for column in zip(*rows, strict=True))
    return pl.DataFrame(dict(zip(_SCHEMA, columns, strict=True))).cast(pl.Schema(_SCHEMA))


def write_set(path: Path, rows: pl.DataFrame) -> None:
    with atomically(path) as partial, partial.open("wb") as file:
        for row in rows.select(*_SCHEMA).iter_rows(named=True):
            file.write(msgspec.json.encode(row | {"question_id": public_id(row["question_id"])}) + b"\n")


def images_of(rows: pl.DataFrame) -> pl.Series:
    return rows["image_ids"].explode(empty_as_null=False).unique().sort().rename("image_id")


def read_choices(path: StrPath) -> dict[str, tuple[int, str]]:
    """Each question's predicted image and answer."""
    expected = "predictions, with question_id, image_id and answer in each record"
    return {key: (row.image_id, str(row.answer)) for _, key, row in _rows(path, _Prediction, expected)}
