"""The official files of OK-VQA, A-OKVQA and VQA v2, and the COCO images that they ask about."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from lookonce.store.disk import StrPath, atomically
from lookonce.store.errors import LookonceError, first_line, require_choice
from lookonce.store.locking import sole_writer
from lookonce.store.messages import progress, say
from lookonce.store.question_files import read_questions

_OKVQA = "https://okvqa.allenai.org/static/data/"
_AOKVQA = "https://prior-datasets.s3.us-east-2.amazonaws.com/aokvqa/aokvqa_v1p0.tar.gz"
_VQAV2 = "https://s3.amazonaws.com/cvmlp/vqa/mscoco/vqa/"
# The bucket behind images.cocodataset.org, whose own name has no certificate.
_COCO = "https://s3.amazonaws.com/images.cocodataset.org/"
_CONNECTIONS = 16
_MOST_FAILURES_IN_A_ROW = 50


@dataclass(frozen=True)
class Split:
    coco: str
    files: dict[str, str]  # each file's name and its archive's address; the questions come first

    def image_name(self, image_id: int) -> str:
        prefix = "" if self.coco.endswith("2017") else f"COCO_{self.coco}_"
        return f"{self.coco}/{prefix}{image_id:012d}.jpg"


def _okvqa(coco: str) -> Split:
    names = [f"OpenEnded_mscoco_{coco}_questions.json", f"mscoco_{coco}_annotations.json"]
    return Split(coco, {name: f"{_OKVQA}{name}.zip" for name in names})


def _vqav2(coco: str, title: str) -> Split:
    files = {f"v2_OpenEnded_mscoco_{coco}_questions.json": f"{_VQAV2}v2_Questions_{title}_mscoco.zip"}
    answers = {f"v2_mscoco_{coco}_annotations.json": f"{_VQAV2}v2_Annotations_{title}_mscoco.zip"}
    return Split(coco, files if title == "Test" else files | answers)


DATASETS = {
    "okvqa": {"train": _okvqa("train2014"), "val": _okvqa("val2014")},
    "aokvqa": {name: Split(f"{name}2017", {f"aokvqa_v1p0_{name}.json": _AOKVQA}) for name in ("train", "val", "test")},
    "vqav2": {
        "train": _vqav2("train2014", "Train"),
        "val": _vqav2("val2014", "Val"),
        "test": _vqav2("test2015", "Test"),
    },
}


def download(
    dataset: str, folder: StrPath, *, splits: Sequence[str] = (), images: bool = True, mirror: str | None = None
) -> dict[str, Any]:
    """Puts the files in `folder` and the images under `folder/images`. A rerun fetches only what is missing.

    With a `mirror`, https://HOST/PATH is fetched from MIRROR/HOST/PATH.
    Returns the `files`, the counts of images `downloaded` and `cached`, and the list of those that `failed`.
    """
    require_choice("The dataset", dataset, DATASETS)
    for name in splits:
        require_choice("--split", name, DATASETS[dataset])
    chosen, folder = [split for name, split in DATASETS[dataset].items() if name in splits or not splits], Path(folder)
    files = {name: url for split in chosen for name, url in split.files.items()}

    def address(url: str) -> str:
        return f"{mirror.rstrip('/')}/{url.removeprefix('https://')}" if mirror else url

    with sole_writer(folder):
        missing = {name: url for name, url in files.items() if not (folder / name).exists()}
        for url in dict.fromkeys(missing.values()):
            _fetch_archive(address(url), [name for name in missing if missing[name] == url], folder)
        wanted = [
            split.image_name(int(key))
            for split in (chosen if images else [])
            for key in read_questions(folder / next(iter(split.files)))["image"].unique(maintain_order=True)
            if key.isdecimal()
        ]
        to_do = [name for name in wanted if not (folder / "images" / name).exists()]
        failed = _fetch_images({address(_COCO + name): folder / "images" / name for name in to_do})
    return {
        "files": [str(folder / name) for name in files],
        "downloaded": len(to_do) - len(failed),
        "cached": len(wanted) - len(to_do),
        "failed": failed,
    }


def _fetch_archive(url: str, names: list[str], folder: Path) -> None:
    from lookonce.store.fetching import FetchError, fetch

    say(f"Fetching {url}")
    archive = folder / f".{PurePosixPath(url).name}"
    try:
        fetch(url, archive, lambda part: _extract(part, url.endswith(".zip"), names, folder))
    except FetchError as error:
        raise LookonceError(
            f"{error}. Check the network and repeat the command, or put {names[0]} in {folder}."
        ) from None
    archive.unlink()


def _extract(archive: Path, is_zip: bool, names: list[str], folder: Path) -> None:
    """Only the wanted files, under our own names. No path in the archive is ever written to."""
    from lookonce.store.fetching import MOST_BYTES

    def save(name: str, content: IO[bytes] | None, size: int) -> None:
        if content is None or size > MOST_BYTES:
            raise KeyError(name)
        with content, atomically(folder / name) as partial, partial.open("wb") as file:
            shutil.copyfileobj(content, file)

    try:
        if is_zip:
            with zipfile.ZipFile(archive) as zipped:
                entries = {PurePosixPath(entry.filename).name: entry for entry in zipped.infolist()}
                for name in names:
                    save(name, zipped.open(entries[name]), entries[name].file_size)
        else:
            with gzip.open(archive) as stream:  # its checksum is at the end, where tarfile never reads
                while stream.read(2**20):
                    pass
            with tarfile.open(archive) as tar:
                members = {PurePosixPath(member.name).name: member for member in tar if member.isfile()}
                for name in names:
                    save(name, tar.extractfile(members[name]), members[name].size)
    except KeyError as error:
        raise LookonceError(f"it lacks {error}") from None
    except (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LookonceError(first_line(error)) from None


def _fetch_images(targets: dict[str, Path]) -> list[dict[str, str]]:
    from lookonce.store.fetching import FetchError, fetch
    from lookonce.store.pictures import decode

    def one(url: str) -> str | None:
        try:
            fetch(url, targets[url], lambda part: decode(part.read_bytes()))
        except FetchError as error:
            return str(error)
        return None

    failed, in_a_row, pool = [], 0, ThreadPoolExecutor(_CONNECTIONS)
    try:
        with progress("Images", len(targets), "images") as bar:
            for path, reason in zip(targets.values(), pool.map(one, targets), strict=True):
                bar.update()
                in_a_row = in_a_row + 1 if reason else 0
                failed += [{"image": path.name, "reason": reason}] if reason else []
                if in_a_row >= _MOST_FAILURES_IN_A_ROW:
                    raise LookonceError(
                        f"{in_a_row} images in a row failed ({reason}). Check the network, and repeat the command."
                    )
    finally:
        pool.shutdown(cancel_futures=True)
    return failed
