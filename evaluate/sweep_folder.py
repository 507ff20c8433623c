"""A sweep's folder: what it compares, and where each setting's prompts and runs are. docs/sweeps.md lists the files."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from lookonce.store.disk import StrPath, write_json
from lookonce.store.errors import LookonceError

FORMAT_VERSION = 1
DESCRIPTION = "sweep.json"
PREDICTIONS = "predictions.json"
RESULT = "result.json"


@dataclass(frozen=True)
class Entry:
    """One setting. Paths are relative to the sweep's folder. One that could not be prepared has none."""

    label: dict[str, Any]
    options: dict[str, Any]
    features: dict[str, dict[str, Any]]
    prompts: str | None
    runs: list[str]  # one for each seed


@dataclass(frozen=True)
class Description:
    title: str
    seeds: list[int]
    questions: str
    test_questions: str | None  # None where the held-out part of `questions` is scored
    entries: list[Entry]
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: StrPath) -> "Description":
        path = Path(folder, DESCRIPTION)
        try:
            saved = msgspec.json.decode(path.read_bytes(), type=dict)
            if saved["format_version"] > FORMAT_VERSION:
                raise LookonceError(f"{folder} has a newer format than ours. Upgrade Lookonce.")
            return msgspec.convert(saved, cls)
        except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, KeyError, TypeError):
            raise LookonceError(
                f"{folder} is not a sweep: it has no readable {DESCRIPTION}. A sweep starts in a new or empty folder."
            ) from None

    def write(self, folder: Path) -> None:
        write_json(folder / DESCRIPTION, asdict(self))


def read_result(run: Path) -> dict[str, Any] | None:
    """It is written last, so its presence marks the run as finished."""
    try:
        return msgspec.json.decode((run / RESULT).read_bytes(), type=dict)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise LookonceError(f"{run / RESULT} is damaged. Delete it, and repeat the sweep.") from None
