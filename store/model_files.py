"""Finding a model's files, on disk or on the hub, and naming the exact version for provenance."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from tqdm import tqdm

from lookonce.store.disk import sha256_of_file, sha256_of_value
from lookonce.store.errors import LookonceError, first_line, listing

DESCRIPTION_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
_WEIGHT_FORMATS = ("model*.safetensors", "pytorch_model*.bin", "*.pth")
_QUIET_SECONDS, _MOST_WAITED_SECONDS = 2, 86_400
_HUB_NAME = re.compile(r"[\w][\w.-]*(/[\w.-]+)?")


class _LateBar(tqdm):
    """Shows a real download, and nothing for files that are already here."""

    opened: ClassVar[list[tqdm]] = []

    def __init__(self, *arguments: Any, **options: Any) -> None:
        is_wanted = options.get("unit") == "B" and "Download" in options.get("desc", "")
        super().__init__(*arguments, **options | {"delay": _QUIET_SECONDS, "leave": False, "disable": not is_wanted})
        self.opened.append(self)

    def refresh(self, *arguments: Any, **options: Any) -> None:
        if not self.disable and time.time() - self.start_t > _QUIET_SECONDS:
            super().refresh(*arguments, **options)


@dataclass(frozen=True)
class ModelSource:
    """A hub name or a local path, with what to tell the user if it fails."""

    name: str
    option: str
    alternatives: str

    @property
    def is_local(self) -> bool:
        return Path(self.name).exists()

    @property
    def address(self) -> str:
        """The name that finds the model again from any working folder."""
        return str(Path(self.name).resolve()) if self.is_local else self.name

    def error(self, reason: str) -> LookonceError:
        return LookonceError(f"{self.option} {self.name}: {reason}. Use another, such as {self.alternatives}.")

    def local_revision(self) -> str:
        path = Path(self.name)
        if path.is_file():
            return sha256_of_file(path)
        patterns = DESCRIPTION_FILES + _WEIGHT_FORMATS
        return sha256_of_value({file.name: sha256_of_file(file) for pattern in patterns for file in path.glob(pattern)})

    def fetch(self, revision: str | None = None, files: Sequence[str] | None = None) -> tuple[Path, str]:
        """The local path and its revision. By default it gets the description, and the weights in one format."""
        if self.is_local:
            found = self.local_revision()
            if revision not in (None, found):
                raise self.error("its files have changed since they were first used")
            return Path(self.name), found
        folder = self.download(files or DESCRIPTION_FILES, revision)
        for weights in () if files else _WEIGHT_FORMATS:
            if any(self.download([weights], folder.name).glob(weights)):
                break
        return folder, folder.name

    def description(self) -> Path:
        """A folder with the configuration and the tokenizer. No weights are downloaded."""
        return Path(self.name) if self.is_local else self.download(DESCRIPTION_FILES)

    def download(self, files: Sequence[str], revision: str | None = None) -> Path:
        from huggingface_hub import constants, snapshot_download

        # People set this to years to mean "never", which overflows the timer of the hub's HTTP library.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MOST_WAITED_SECONDS)
        if not _HUB_NAME.fullmatch(self.name):
            raise self.error("there is no such file or folder")
        try:
            wanted: dict[str, Any] = {"revision": revision, "allow_patterns": list(files), "ignore_patterns": "*/*"}
            return Path(snapshot_download(self.name, tqdm_class=_LateBar, **wanted))
        except Exception as error:  # the hub client and its HTTP library share no base class
            raise self.error(f"it is not on disk, and cannot be downloaded ({first_line(error)})") from None
        finally:
            while _LateBar.opened:  # the hub leaves them open, to be redrawn under every later message
                _LateBar.opened.pop().close()

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """Keeps transformers' chatter out of our output."""
        from transformers.utils import logging

        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()

    @contextmanager
    def loading(self, expected: str) -> Iterator[None]:
        """Turns transformers' many errors into one."""
        try:
            with self.quiet():
                yield
        except (LookonceError, MemoryError):
            raise
        except Exception as error:
            raise self.error(f"it cannot be loaded as {expected} ({first_line(error)})") from None

    def load_weights(self, auto_class: Any, folder: Path | None, unused: str = " ", **options: Any) -> Any:
        """transformers fills missing tensors with random numbers. We refuse them, unless they start with `unused`."""
        model, report = auto_class.from_pretrained(folder, output_loading_info=True, trust_remote_code=False, **options)
        if missing := sorted(name for name in report["missing_keys"] if not name.startswith(unused)):
            raise self.error(f"its weights lack {listing(missing, 3)}")
        return model
