"""A feature set: the output of one model with one choice of settings, or of one import."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from lookonce.store import records
from lookonce.store.disk import sha256_of_value, write_json
from lookonce.store.errors import LookonceError
from lookonce.store.shards import ShardTable

Kind = Literal["captions", "objects", "regions", "grids", "vectors"]
ARRAY_KINDS = ("regions", "grids")  # a matrix for each image
KeyedBy = Literal["image", "question", "word"]
DESCRIPTION = "set.json"
TRAINED_MODEL = "model.bin"


@dataclass
class FeatureSet:
    folder: Path
    kind: Kind
    keyed_by: KeyedBy
    provenance: dict[str, Any]
    created: str
    dimensions: int = 0

    @classmethod
    def load(cls, folder: Path) -> "FeatureSet":
        try:
            return cls(folder.absolute(), **json.loads((folder / DESCRIPTION).read_text()))
        except (ValueError, TypeError):
            raise LookonceError(
                f"{folder / DESCRIPTION} is damaged. Restore it, or move its folder out of the store."
            ) from None

    @classmethod
    def create(
        cls, folder: Path, kind: Kind, keyed_by: KeyedBy, provenance: dict[str, Any], dimensions: int = 0
    ) -> "FeatureSet":
        description = {"kind": kind, "keyed_by": keyed_by, "provenance": provenance, "dimensions": dimensions}
        write_json(folder / DESCRIPTION, description | {"created": datetime.now(UTC).isoformat()})
        return cls.load(folder)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def is_imported(self) -> bool:
        return "files" in self.provenance

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.kind, self.keyed_by, self.provenance)

    @cached_property
    def table(self) -> ShardTable:
        if self.kind == "vectors":
            layout = records.vectors_layout(self.dimensions)
        elif self.kind in ARRAY_KINDS:
            layout = records.arrays_layout(self.kind, self.dimensions)
        elif self.kind == "objects":
            layout = records.OBJECTS
        elif self.keyed_by == "image":
            layout = records.IMAGE_CAPTIONS
        else:
            layout = records.QUESTION_CAPTIONS if self.is_imported else records.COMPUTED_QUESTION_CAPTIONS
        return ShardTable(self.folder, layout)


def fingerprint(kind: Kind, keyed_by: KeyedBy, provenance: dict[str, Any]) -> str:
    """Equal for two sets that were made the same way, wherever their sources lay."""
    if "files" in provenance:
        source: Any = sorted(file["sha256"] for file in provenance["files"])
    else:
        source = {key: value for key, value in provenance.items() if key != "model"}
    return sha256_of_value([kind, keyed_by, source])[:16]


def origin_text(provenance: dict[str, Any]) -> str:
    if "files" in provenance:
        return "import of " + ", ".join(file["name"] for file in provenance["files"])
    return f"{provenance['model']} at {provenance['revision'][:8]} {provenance.get('precision', '')}".strip()


def free_name(wanted: str, taken: set[str]) -> str:
    """A name that is safe as a folder and easy to type after --use."""
    base = re.sub(r"[^a-z0-9_.-]+", "-", wanted.lower())[:60].strip("-_.") or "set"
    candidates = [base, *(f"{base}-{number}" for number in range(2, len(taken) + 2))]
    return next(name for name in candidates if name not in taken)
