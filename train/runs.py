"""A run's folder: what it was asked to do, its log, its checkpoint and its model. docs/training.md lists the files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lookonce.store.disk import StrPath, atomically, write_json
from lookonce.store.errors import LookonceError, flag
from lookonce.store.feature_sets import Kind
from lookonce.store.hardware import Precision
from lookonce.store.locking import is_vacant, sole_writer
from lookonce.store.messages import is_main_process, say
from lookonce.train.settings import MultiSettings, PromptOptions, TrainSettings

FORMAT_VERSION = 1
_DESCRIPTION = "run.json"


@dataclass(frozen=True)
class Run:
    folder: Path
    settings: TrainSettings
    prompts: PromptOptions
    precision: Precision
    model_revision: str
    store: str
    features: dict[Kind, dict[str, Any]]  # each set's name, fingerprint and provenance
    data: dict[str, dict[str, str]]  # the name and a digest of the questions, the annotations and the prompts
    max_answer_tokens: int
    encoder_revision: str | None = None
    multi: MultiSettings | None = None
    candidates: int = 1  # that an answer is selected among, unless a command says otherwise

    @classmethod
    def find(cls, folder: StrPath) -> "Run | None":
        path = Path(folder, _DESCRIPTION)
        if not path.is_file():
            return None
        try:
            saved = json.loads(path.read_text())
            if (version := saved.pop("format_version")) > FORMAT_VERSION:
                raise LookonceError(
                    f"{folder} has format version {version}, which is newer than ours. Upgrade Lookonce."
                )
            prompts = PromptOptions(**{"hints": 0} | saved["prompts"])
            parsed: dict[str, Any] = {"settings": TrainSettings(**saved["settings"]), "prompts": prompts}
            parsed["multi"] = saved.get("multi") and MultiSettings(**saved["multi"])
            return cls(Path(folder), **saved | parsed)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise LookonceError(
                f"{path} does not describe a Lookonce run. Restore it, or use another folder."
            ) from None

    @classmethod
    def open(cls, folder: StrPath) -> "Run":
        """A finished run."""
        if (run := cls.find(folder)) is None:
            raise LookonceError(f"{folder} is not a run: it has no {_DESCRIPTION}. Give the --out of 'lookonce train'.")
        if not run.is_finished:
            raise LookonceError(
                f"{folder} has not finished training, or its model was not kept. "
                "Repeat its train command, or its sweep with --keep-models."
            )
        return run

    @classmethod
    def begun(cls, out: Path) -> "Run | None":
        """A run that stopped before its first checkpoint has nothing to lose, and is started afresh."""
        run = cls.find(out)
        if run is None and not is_vacant(out):
            raise LookonceError(f"--out {out} already exists and is not a run. Choose a new or empty folder.")
        return run if run and run.has_progress else None

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """Holds the folder, and says whether there is training left to do."""
        with sole_writer(self.folder) if is_main_process() else nullcontext():
            if earlier := self.begun(self.folder):
                earlier.require_same(self)
            if self.is_finished:
                say(f"{self.folder} has already finished training.")
            yield not self.is_finished

    @property
    def model_folder(self) -> Path:
        return self.folder / "model"

    @staticmethod
    def checkpoint_in(folder: Path) -> Path:
        return folder / "checkpoint.pt"

    @property
    def checkpoint(self) -> Path:
        return self.checkpoint_in(self.folder)

    @property
    def is_finished(self) -> bool:
        return self.model_folder.is_dir()

    @property
    def has_progress(self) -> bool:
        return self.is_finished or self.checkpoint.exists()

    def save(self) -> None:
        described = {name: value for name, value in asdict(self).items() if name != "folder"}
        write_json(self.folder / _DESCRIPTION, {"format_version": FORMAT_VERSION} | described)

    def require_same(self, asked: "Run") -> None:
        """Going on with anything else would give a model that neither command describes."""
        before, now = self._identity(), asked._identity()
        changes = [
            f"{name} was {was[0]} and is now {new[0]}" if was[0] != new[0] else f"{name} ({was[0]}) has other content"
            for name in before | now
            if (was := before.get(name, ("none", None)))[1] != (new := now.get(name, ("none", None)))[1]
        ]
        if not changes and self.data["prompts"] != asked.data["prompts"]:
            names = " or ".join(found["name"] for found in self.features.values())
            changes = [f"some rows of {names} have changed"]
        if changes:
            raise LookonceError(
                f"{self.folder} holds a different run: {'; '.join(changes)}. "
                "Repeat its command to go on with it, or choose another --out."
            )

    def _identity(self) -> dict[str, tuple[Any, Any]]:
        """For each thing that a user can change: how to show it, and what to compare."""
        options = asdict(self.settings) | asdict(self.prompts) | {"precision": self.precision}
        options |= asdict(self.multi) if self.multi else {}
        return (
            {flag(name): (value, value) for name, value in options.items() if value is not None}
            | {f"the set of {kind}": (found["name"], found["fingerprint"]) for kind, found in self.features.items()}
            | {flag(name): (file["name"], file["sha256"]) for name, file in self.data.items() if name != "prompts"}
        )

    def read_log(self) -> list[dict[str, Any]]:
        path = self.folder / "log.jsonl"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []  # a kill can leave half a line at the end
        return [json.loads(line) for line in lines]

    def log(self, entries: list[dict[str, Any]]) -> None:
        with (self.folder / "log.jsonl").open("a") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in entries)

    def rewind_log(self, step: int) -> None:
        """Forgets the steps after a checkpoint, which are about to be taken again."""
        with atomically(self.folder / "log.jsonl") as partial:
            partial.write_text("".join(json.dumps(entry) + "\n" for entry in self.read_log() if entry["step"] <= step))

    def summary(self) -> dict[str, Any]:
        last: dict[str, Any] = {}
        for entry in self.read_log():
            last |= entry
        figures = {name: last.get(name) for name in ("loss", "holdout_accuracy", "seconds")}
        return {"run": str(self.folder), "steps": last.get("step"), **figures}
