"""A user's own questions, as a spreadsheet saves them, and tables for a spreadsheet to open."""

import ast
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from lookonce.store.errors import LookonceError
from lookonce.store.text_files import Record, read_lines

IMAGE_COLUMNS = ("image_id", "image", "file_name", "filename", "file", "image_filename")
_ANSWER_COLUMN = re.compile(r"answers?_?[0-9]*")
_MOST_TITLE_LINES = 20


def is_csv(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def csv_text(header: Sequence[str], rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    """Text that a spreadsheet would run as a formula starts with an apostrophe."""

    def inert(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    writer = csv.writer(content := io.StringIO(), delimiter=delimiter)
    writer.writerows(map(inert, row) for row in chain([header], rows))
    return content.getvalue()


def read_csv(path: Path) -> Iterator[Record]:
    """Answers are in columns named answer, answers or answer_N, and in any unnamed cells after the last of those."""
    lines = read_lines(path)
    header_line, names, delimiter = _header(path, lines)
    rows = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    try:
        for cells in rows:
            where, cells = f"{path}, line {header_line + rows.line_num}", [cell.strip() for cell in cells]
            if not any(cells) or [_column_name(cell) for cell in cells[: len(names)]] == names:
                continue
            if any(cells[len(names) :]) and not _ANSWER_COLUMN.fullmatch(names[-1]):
                raise LookonceError(
                    f"{where} has more cells than the header. Put quotes around text with a {delimiter!r}."
                )
            if any(cell.endswith("?") for cell in cells[len(names) - 1 :]) and any(cells[len(names) :]):
                raise LookonceError(f"{where} seems to have its question in two cells. Put quotes around it.")
            named = list(zip(chain(names, ["answer"] * len(cells)), cells, strict=False))
            answers = [each for name, cell in named if _ANSWER_COLUMN.fullmatch(name) for each in _answers(cell, where)]
            yield Record(where, {name: cell for name, cell in named if cell} | {"answers": answers})
    except csv.Error as error:
        raise LookonceError(
            f"{path}, line {header_line + rows.line_num} is not CSV ({error}). Check its quotes."
        ) from None


def _column_name(cell: str) -> str:
    return "_".join(cell.lower().replace("-", " ").split())


def _header(path: Path, lines: Iterator[str]) -> tuple[int, list[str], str]:
    for number, line in zip(range(1, _MOST_TITLE_LINES + 1), lines, strict=False):
        for delimiter in ",;\t|":
            names = [
                _column_name(cell)
                for cell in next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if "question" in names and any(name in names for name in IMAGE_COLUMNS):
                while not names[-1]:
                    names.pop()
                return number, names, delimiter
    raise LookonceError(
        f"{path} has no header row with the columns image and question. Add one: image,question,answers"
    )


def _answers(cell: str, where: str) -> list[object]:
    """One, a list as JSON or pandas writes it, or several between | or ; marks."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return [answer for part in re.split(r"[|;]", cell) if (answer := part.strip())]
    try:
        return list(ast.literal_eval(cell))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise LookonceError(f"{where}: the answers are not a list. Write them as: red|dark red") from None
