"""Finding the photos in a folder, and comparing them with what the store has seen."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lookonce.store.errors import LookonceError
from lookonce.store.image_ids import digest_of, id_of_name
from lookonce.store.messages import say
from lookonce.store.pictures import BadImageError, read_bytes
from lookonce.store.reading import Store
from lookonce.store.records import NO_DIGEST

# HEIC and AVIF photos are listed so that one which Pillow cannot decode is reported, not passed over.
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".heic"}


@dataclass(frozen=True)
class ImageFile:
    image_id: int
    name: str
    path: Path
    bytes: int
    mtime_ns: int

    def row(self, digest: int, width: int, height: int) -> dict[str, Any]:
        """Its row in the store's table of images."""
        return vars(self) | {"path": _storable(self.path), "digest": digest, "width": width, "height": height}


@dataclass
class Scan:
    """A folder, compared with what the store last saw."""

    files: list[ImageFile] = field(default_factory=list)
    unseen: set[int] = field(default_factory=set)  # new, or with other bytes
    touched: list[dict[str, Any]] = field(default_factory=list)  # same bytes, with a new path or time
    failed: list[dict[str, str]] = field(default_factory=list)

    def fail(self, name: str, reason: object) -> None:
        self.failed.append({"image": name, "reason": str(reason)})
        say(f"Passing over {name}: {reason}")


def _storable(path: Path) -> str:
    """File names need not be valid Unicode, but stored text must be."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _find_images(folder: Path) -> list[Path]:
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        paths = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        found += [path for path in paths if path.suffix.lower() in SUFFIXES]
    return found


def list_images(folder: Path) -> dict[str, Path]:
    """By name within the folder."""
    if not folder.is_dir():
        raise LookonceError(f"--images {folder} is not a folder. Check the path.")
    root = folder.resolve()
    if not (paths := _find_images(root)):
        raise LookonceError(f"--images {folder} holds no images ({', '.join(sorted(SUFFIXES))}). Check the path.")
    return {_storable(path.relative_to(root)): path for path in paths}


def scan_images(paths: dict[str, Path], store: Store) -> Scan:
    """Reads a file only if its id is known and its path, size or time has changed."""
    known = {row["image_id"]: row for row in store.images.read().iter_rows(named=True) if row["digest"] != NO_DIGEST}
    by_path = {row["path"]: row for row in known.values()}
    scan, claimed = Scan(), dict[int, Path]()
    # A file that the store already has keeps its id, even against a newcomer that sorts before it.
    for name, path in sorted(paths.items(), key=lambda item: _storable(item[1]) not in by_path):
        row = by_path.get(_storable(path)) or known.get(id_of_name(name))
        image_id = row["image_id"] if row else id_of_name(name)
        try:
            if image_id in claimed:
                if read_bytes(path) != read_bytes(claimed[image_id]):
                    raise _id_is_taken(image_id, claimed[image_id])
                continue
            stat = path.stat()
            file = ImageFile(image_id, row["name"] if row else name, path, stat.st_size, stat.st_mtime_ns)
            _compare(file, row, scan)
        except (BadImageError, OSError) as error:
            scan.fail(name, error)
            continue
        claimed[image_id] = path
        scan.files.append(file)
    return scan


def _compare(file: ImageFile, row: dict[str, Any] | None, scan: Scan) -> None:
    if row is None:
        scan.unseen.add(file.image_id)
        return
    current = file.row(row["digest"], row["width"], row["height"])
    if current == row:
        return
    if digest_of(read_bytes(file.path)) == row["digest"]:
        scan.touched.append(current)
        return
    if current["path"] != row["path"]:
        if Path(row["path"]).exists():
            raise _id_is_taken(file.image_id, Path(row["path"]))
        say(f"{file.name} replaces {row['path']}, which had the same id and is gone.")
    scan.unseen.add(file.image_id)


def _id_is_taken(image_id: int, owner: Path) -> BadImageError:
    return BadImageError(f"its name gives it id {image_id}, which belongs to a different file, {owner}. Rename it.")
