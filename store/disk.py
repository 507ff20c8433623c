"""Writes that appear whole or not at all, and content hashes."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lookonce.store.errors import LookonceError

StrPath = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def partial_path(folder: Path) -> Iterator[Path]:
    """A hidden name in `folder` to build a file or folder under. Whatever is not published is removed."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex}"
    try:
        yield path
    finally:
        _remove(path)


def publish(partial: Path, final: Path) -> None:
    """Renames only once the bytes are on disk, so that a power cut cannot leave an empty file under the final name."""
    for path in [*partial.rglob("*"), partial]:
        _flush(path)
    partial.replace(final)
    _flush(final.parent)


@contextmanager
def atomically(final: Path) -> Iterator[Path]:
    with partial_path(final.parent) as partial:
        yield partial
        publish(partial, final)


def remove_partials(folder: Path) -> None:
    """Clears what a killed process left. Call it only while holding the folder's lock."""
    for path in folder.glob(f"{PARTIAL_PREFIX}*"):
        _remove(path)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    with atomically(path) as partial:
        partial.write_text(json.dumps(value, indent=indent) + "\n")


def sha256_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_of_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def as_paths(paths: StrPath | Sequence[StrPath]) -> list[Path]:
    """One path or several."""
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def require_free(option: str, out: Path, overwrite: bool) -> None:
    if out.is_dir():
        raise LookonceError(f"{option} {out} is a folder. Name a file.")
    if out.exists() and not overwrite:
        raise LookonceError(f"{option} {out} already exists. Choose another name, or pass --overwrite.")
