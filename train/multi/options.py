"""The options of `multi train`: which method each is for, and each method's defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from lookonce.store.errors import LookonceError, flag, listing, require_choice
from lookonce.store.model_files import ModelSource
from lookonce.store.reading import Store
from lookonce.train.multi.sight import text_sets
from lookonce.train.settings import MultiSettings, PromptOptions, TrainSettings, resolve_options

LSTM = "lstm"
_BERT = "google-bert/bert-base-uncased"
_OWN = {field.name for field in fields(MultiSettings)}
_SHARED = {"method", "blind", "steps", "epochs", "batch_size", "holdout", "seed", "precision", "dropout", "encoder"}
_APPLY = {
    "attention": _SHARED | _OWN | {"lr", "schedule", "max_tokens"},
    "text": _SHARED
    | {field.name for kind in (PromptOptions, TrainSettings) for field in fields(kind)} - {"skip_uncovered"},
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "attention": {"epochs": 4, "batch_size": 16, "lr": 3e-4},
    "text": {"epochs": 2, "batch_size": 48, "lr": 1e-4},
}


@dataclass(frozen=True)
class Choices:
    multi: MultiSettings
    prompts: PromptOptions
    chooser: TrainSettings  # of the attention model, or of the text route's encoder
    reader: TrainSettings  # of the text route's T5


def default_method(store: Store, use: Sequence[str]) -> str:
    has_grids = any(found.kind == "grids" for found in store.sets)
    return "attention" if has_grids and not text_sets(store, use) else "text"


def applicable(options: dict[str, Any]) -> dict[str, Any]:
    """Those that were given, and that their `method` has a use for."""
    require_choice("--method", options["method"], _APPLY)
    return {name: value for name, value in options.items() if value is not None and name in _APPLY[options["method"]]}


def resolve_multi(options: dict[str, Any]) -> Choices:
    given = applicable(options)
    if foreign := [name for name, value in options.items() if value is not None and name not in given]:
        raise LookonceError(
            f"{listing(map(flag, foreign))} does not apply to --method {given['method']}. Leave it out."
        )
    multi = MultiSettings(**{name: value for name, value in given.items() if name in _OWN})
    multi = replace(multi, question_encoder=_BERT if multi.question_encoder == "bert" else str(multi.question_encoder))
    plain = {name: value for name, value in given.items() if name not in _OWN}
    prompts, reader = resolve_options(None, plain)

    own = {name: value for name, value in plain.items() if multi.method == "attention" or name in _SHARED}
    if multi.method == "text" and multi.blind == "images":
        prompts = replace(prompts, captions=False, format="none", rank=None)
        own |= {"steps": 1, "epochs": None}  # it has nothing to choose by
    defaults = _DEFAULTS[multi.method] | ({"epochs": None} if "steps" in own else {})
    return Choices(multi, prompts, resolve_options(None, defaults | own)[1], reader)


def question_source(name: str) -> ModelSource:
    return ModelSource(name, "--question-encoder", "lstm, bert, or a folder with a text encoder")
