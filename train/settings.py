"""Everything that decides a run's result, with defaults and presets."""

import math
import re
from dataclasses import dataclass, fields
from typing import Any, Literal, get_args

from lookonce.store.errors import LookonceError, flag, listing, require_choice
from lookonce.store.hardware import Precision

Rank = Literal["confidence", "area", "similarity", "mixed"]
Format = Literal["none", "objects", "plain", "template"]
AnswerRule = Literal["all", "sample", "correct"]
Schedule = Literal["linear", "constant"]
Preset = Literal["thesis"]
Method = Literal["attention", "text"]
Loss = Literal["word", "joint", "annealed", "embedding"]
Blind = Literal["question", "images"]

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_UNITS = {"m": 10**6, "g": 10**9, "t": 10**12, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def parse_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *([mgt]i?)b?", str(text).strip().lower())
    if not match or not float(match[1]):
        raise LookonceError(f"--max-memory cannot be {text!r}. Give a number and a unit, such as 12GB or 800MB.")
    return int(float(match[1]) * _UNITS[match[2]])


def _require(name: str, value: float | None, least: float, below: float = math.inf) -> None:
    if value is not None and not least <= value < below:
        upper = f" and below {below}" if below < math.inf else ""
        raise LookonceError(f"{flag(name)} must be at least {least}{upper}, not {value}.")


def require_candidates(count: int | None) -> None:
    _require("candidates", count, 1, 101)


def default_candidates(preset: Preset | None) -> int:
    """The thesis decodes greedily."""
    return 1 if preset == "thesis" else 5


@dataclass(frozen=True)
class PromptOptions:
    rank: Rank | None = None  # area, or confidence for objects without boxes
    top_k: int | Literal["all"] = 30
    format: Format | None = None  # plain, or none for a store without objects
    max_tokens: int = 192
    captions: bool = True
    hints: int = 5
    encoder: str | None = None  # of the sentences that hints are found by; None without hints

    def __post_init__(self) -> None:
        require_choice("--rank", self.rank or "area", get_args(Rank))
        require_choice("--format", self.format or "plain", get_args(Format))
        if self.top_k != "all" and not (isinstance(self.top_k, int) and self.top_k > 0):
            raise LookonceError(f"--top-k must be a number from 1 up, or 'all', not {self.top_k}.")
        _require("max_tokens", self.max_tokens, 1)
        _require("hints", self.hints, 0, 101)


@dataclass(frozen=True)
class TrainSettings:
    model: str = "google/flan-t5-base"
    steps: int | None = None
    epochs: float | None = 1.5
    batch_size: int = 24
    lr: float | None = None  # by the width of the model
    schedule: Schedule = "linear"
    dropout: float = 0.0
    answers: AnswerRule = "all"
    holdout: float = 0.05
    lora: int = 0  # the adapters' rank; 0 trains every weight
    seed: int = 0
    precision: Precision | None = None
    correct_share: float | None = None  # of the weight, for fully correct answers; by frequency if None
    skip_disputed: bool = False  # leaves out questions with no fully correct answer
    skip_uncovered: bool = False  # leaves out questions whose features the store lacks

    def __post_init__(self) -> None:
        require_choice("--answers", self.answers, get_args(AnswerRule))
        require_choice("--schedule", self.schedule, get_args(Schedule))
        for name, least in [("steps", 1), ("epochs", 1e-3), ("batch_size", 1), ("lr", 0), ("lora", 0)]:
            _require(name, getattr(self, name), least)
        _require("seed", self.seed, 0, 2**32)
        _require("dropout", self.dropout, 0, 1)
        _require("holdout", self.holdout, 0, 1)
        if self.correct_share is not None and not 0 <= self.correct_share <= 1:
            raise LookonceError(f"--correct-share must be from 0 to 1, not {self.correct_share}.")
        if self.correct_share is not None and self.answers == "correct":
            raise LookonceError("--answers correct leaves no share to set. Use --correct-share with all or sample.")


@dataclass(frozen=True)
class MultiSettings:
    method: Method = "text"
    blind: Blind | None = None  # what a baseline never sees
    question_encoder: str = "bert"  # or lstm, or any text encoder
    loss: Loss = "annealed"
    image_weight: float = 1.0
    regions: bool = False
    all_cells: bool = False  # trains on the whole grid, and not on a fresh quarter of it in each step

    def __post_init__(self) -> None:
        require_choice("--method", self.method, get_args(Method))
        require_choice("--blind", self.blind or "question", get_args(Blind))
        require_choice("--loss", self.loss, get_args(Loss))
        _require("image_weight", self.image_weight, 0)


def default_lr(width: int, classifier: bool) -> float:
    """Wider models need smaller steps. docs/benchmarks.md says how these were chosen."""
    return 1e-4 if classifier else 1e-3 if width <= 512 else 5e-4


PRESETS: dict[str, dict[str, Any]] = {
    "thesis": {
        "rank": "area",
        "top_k": 30,
        "format": "plain",
        "max_tokens": 192,
        "hints": 0,
        "model": "google-t5/t5-base",
        "steps": 20_000,
        "epochs": None,
        "batch_size": 24,
        "lr": 5e-5,
        "schedule": "constant",
        "dropout": 0.1,
        "answers": "sample",
        "holdout": 0.0,
    }
}


def resolve_options(preset: Preset | None, options: dict[str, Any]) -> tuple[PromptOptions, TrainSettings]:
    """An option overrides the preset, which overrides the default. None means not given."""
    require_choice("--preset", preset or "thesis", PRESETS)
    prompt_names, train_names = ([field.name for field in fields(kind)] for kind in (PromptOptions, TrainSettings))
    if unknown := options.keys() - {*prompt_names, *train_names}:
        raise TypeError(f"Unknown options: {listing(unknown)}. Choose from: {listing(prompt_names + train_names, 99)}.")
    given = {name: value for name, value in options.items() if value is not None}
    if "steps" in given and "epochs" in given:
        raise LookonceError("--steps and --epochs both say how long to train. Give only one.")
    if "steps" in given or "epochs" in given:
        given = {"steps": None, "epochs": None} | given
    given |= {name: str(given[name]) for name in ("model", "encoder") if name in given}
    chosen = (PRESETS[preset] if preset else {}) | given
    return (
        PromptOptions(**{name: chosen[name] for name in prompt_names if name in chosen}),
        TrainSettings(**{name: chosen[name] for name in train_names if name in chosen}),
    )
