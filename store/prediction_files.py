"""Answers in the submission formats of VQA and of A-OKVQA, or as a spreadsheet."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from lookonce.store.csv_files import csv_text
from lookonce.store.disk import StrPath, atomically, write_json
from lookonce.store.errors import LookonceError, listing
from lookonce.store.question_files import Id, id_text, public_id
from lookonce.store.text_files import Record, read_records

_DELIMITERS = {".csv": ",", ".tsv": "\t"}


class Prediction(NamedTuple):
    answer: str | None
    choice: str | None = None  # the text of one of a question's choices


class _Listed(msgspec.Struct):
    question_id: Id
    answer: str | int


class _Keyed(msgspec.Struct, forbid_unknown_fields=True):
    direct_answer: str | None = None
    multiple_choice: str | None = None


def _rows(document: Record) -> Iterator[tuple[str, Prediction]]:
    if isinstance(document.value, dict) and "question_id" not in document.value:
        for entry in document.entries():
            keyed = entry.parse(_Keyed, "predictions: a list of question_id and answer, or A-OKVQA's format")
            yield str(entry.key), Prediction(keyed.direct_answer, keyed.multiple_choice)
        return
    for record in document.items():
        listed = record.parse(_Listed, "predictions, with question_id and answer in each record")
        yield id_text(listed.question_id), Prediction(str(listed.answer))


def read_predictions(path: StrPath) -> dict[str, Prediction]:
    if is_spreadsheet(Path(path)):
        raise LookonceError(f"{path} is a spreadsheet, and predictions are scored from JSON. Predict to a .json file.")
    rows = [row for document in read_records(Path(path)) for row in _rows(document)]
    if repeated := [key for key, count in Counter(key for key, _ in rows).items() if count > 1]:
        raise LookonceError(f"{path} has repeated question ids: {listing(repeated)}. Keep one answer for each.")
    return dict(rows)


def is_spreadsheet(path: Path) -> bool:
    return path.suffix.lower() in _DELIMITERS


def write_spreadsheet(path: Path, answered: pl.DataFrame) -> None:
    rows = answered.select("image", "question", pl.col("^(answer|choice)$"))
    with atomically(path) as partial:
        # Without the byte order mark, Excel takes UTF-8 for a local code page.
        partial.write_text(
            csv_text(rows.columns, rows.iter_rows(), _DELIMITERS[path.suffix.lower()]), "utf-8-sig", newline=""
        )


def write_predictions(path: Path, predictions: dict[str, Prediction]) -> None:
    """In A-OKVQA's format if the questions had choices, and otherwise in VQA's."""
    rows = predictions.items()
    if any(each.choice is not None for _, each in rows):
        write_json(path, {key: {"multiple_choice": each.choice, "direct_answer": each.answer} for key, each in rows})
    else:
        write_json(path, [{"question_id": public_id(key), "answer": each.answer} for key, each in rows], indent=None)
