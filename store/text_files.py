"""Users' JSON, JSON Lines and TSV files, plain or gzipped, and Parquet files, as a stream of records."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from lookonce.store.errors import LookonceError, first_line

MOST_CHARACTERS = 10**9  # VQA v2's largest file has a third as many


@dataclass(frozen=True)
class Record:
    """One JSON value, with the place that an error should name."""

    where: str
    value: Any
    key: str | None = None  # the first column of a TSV row, or a dictionary's key

    def parse(self, shape: Any, expected: str) -> Any:
        try:
            return msgspec.convert(self.value, shape, strict=False)
        except msgspec.ValidationError as error:
            raise LookonceError(f"{self.where}: {error}. Expected {expected}.") from None

    def items(self, field: str | None = None) -> Iterator["Record"]:
        """The entries of a list, or of the list under `field`. Any other value is itself the one entry."""
        value = self.value.get(field, self.value) if isinstance(self.value, dict) else self.value
        if not isinstance(value, list):
            yield self
            return
        for number, item in enumerate(value, 1):
            yield Record(f"{self.where}, record {number}", item)

    def entries(self) -> Iterator["Record"]:
        """The entries of a dictionary, each with its key."""
        return (Record(f"{self.where}, key {key}", value, key.strip()) for key, value in self.value.items())


def _too_long(path: Path) -> LookonceError:
    return LookonceError(
        f"{path} has a line or a JSON document of over {MOST_CHARACTERS:,} characters. Save it as JSON Lines."
    )


def read_lines(path: Path) -> Iterator[str]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for line in iter(lambda: file.readline(MOST_CHARACTERS), ""):
                if len(line) >= MOST_CHARACTERS:
                    raise _too_long(path)
                yield line
    except UnicodeDecodeError:
        raise LookonceError(f"{path} is not UTF-8 text. Save it as UTF-8; if it is gzipped, name it .gz.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LookonceError(f"{path} is not a whole gzip file ({first_line(error)}). Fetch it again.") from None
    except OSError as error:
        raise LookonceError(f"{path} cannot be read: {error.strerror}. Check the path.") from None


def read_records(path: Path) -> Iterator[Record]:
    """One record for a JSON document, and one per line or row of JSON Lines, Parquet and `key<TAB>JSON` files."""
    if path.suffix.lower() == ".parquet":
        yield from _parquet_rows(path)
        return
    lines = ((number, line) for number, line in enumerate(read_lines(path), 1) if not line.isspace())
    head = [line for line in (next(lines, None), next(lines, None)) if line]
    if not head:
        raise LookonceError(f"{path} is empty. Check the path, or fetch the file again.")
    opening = head[0][1].lstrip()
    if opening[0] not in "[{":
        yield from (_tsv_row(f"{path}, line {number}", line) for number, line in chain(head, lines))
    elif len(head) > 1 and _is_json(opening):
        yield from (_json(f"{path}, line {number}", line) for number, line in chain(head, lines))
    else:
        parts, length = [], 0
        for _, line in chain(head, lines):
            parts.append(line)
            if (length := length + len(line)) >= MOST_CHARACTERS:
                raise _too_long(path)
        yield _json(str(path), "".join(parts))


def _parquet_rows(path: Path) -> Iterator[Record]:
    from pyarrow import ArrowException, parquet

    try:
        with parquet.ParquetFile(path, pre_buffer=False) as file:
            rows = (row for batch in file.iter_batches(256) for row in batch.to_pylist())
            yield from (Record(f"{path}, row {number}", row) for number, row in enumerate(rows, 1))
    except (ArrowException, OSError) as error:
        raise LookonceError(f"{path} is not a whole Parquet file ({first_line(error)}). Fetch it again.") from None


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _json(where: str, text: str, key: str | None = None) -> Record:
    try:
        return Record(where, msgspec.json.decode(text), key)
    except (msgspec.DecodeError, RecursionError) as error:
        raise LookonceError(f"{where} is not valid JSON ({error}). Mend it, or fetch the file again.") from None


def _tsv_row(where: str, line: str) -> Record:
    key, tab, cell = line.partition("\t")
    if not tab or not key.strip():
        raise LookonceError(
            f"{where} is neither JSON nor a row of an id, a tab and JSON. Check that it is the right file."
        )
    if cell[:1].isdigit():  # VinVL's released features have plain columns
        return Record(where, tuple(cell.rstrip("\n").split("\t")), key.strip())
    return _json(where, cell, key.strip())
