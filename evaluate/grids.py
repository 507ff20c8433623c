"""A grid's TOML file: the settings to compare, and the seeds to run each with."""

import math
import tomllib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec

from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError, listing
from lookonce.store.text_files import read_lines
from lookonce.train.settings import (
    MultiSettings,
    PromptOptions,
    TrainSettings,
    default_candidates,
    require_candidates,
    resolve_options,
)

MOST_RUNS = 10_000
_SHIPPED = Path(__file__).with_name("shipped_grids")
_TYPES = get_type_hints(PromptOptions) | get_type_hints(TrainSettings) | {"preset": str, "candidates": int, "use": str}
_TYPES.pop("seed")
MULTI_TYPES = {name: kind for name, kind in _TYPES.items() if name not in ("preset", "candidates", "skip_uncovered")}
MULTI_TYPES |= get_type_hints(MultiSettings)


@dataclass(frozen=True)
class _File:
    title: str = ""
    seeds: Annotated[list[Annotated[int, msgspec.Meta(ge=0, lt=2**32)]], msgspec.Meta(min_length=1)] = field(
        default_factory=lambda: [0, 1, 2]
    )
    options: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, Any] | Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)] = field(default_factory=dict)


@dataclass(frozen=True)
class Setting:
    prompts: PromptOptions
    training: TrainSettings
    candidates: int
    use: str | None
    varied: dict[str, Any] = field(compare=False)  # the options that its [[grid]] names

    @property
    def options(self) -> dict[str, Any]:
        return asdict(self.prompts) | asdict(self.training) | {"candidates": self.candidates, "use": self.use}


@dataclass(frozen=True)
class Grid:
    title: str
    seeds: list[int]
    settings: list[Any]  # the first is the baseline

    def labels(self) -> list[dict[str, Any]]:
        """For each setting, the options that tell it from the others."""
        every = [setting.options | setting.varied for setting in self.settings]
        differing = {name for row in every for name in row if any(other.get(name) != row[name] for other in every)}
        return [{name: value for name, value in each.varied.items() if name in differing} for each in self.settings]


def _setting(options: dict[str, Any], varied: dict[str, Any]) -> Setting:
    preset, use = options.pop("preset", None), options.pop("use", None)
    require_candidates(candidates := options.pop("candidates", default_candidates(preset)))
    return Setting(*resolve_options(preset, options), candidates, use, varied)


def read_grid(
    grid: StrPath, overrides: dict[str, Any], types: dict[str, Any] = _TYPES, make: Callable[..., Any] = _setting
) -> Grid:
    """`grid` is a file or a shipped name. `overrides` replace its options, and settings that become equal merge."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.toml"))}
    path = Path(grid) if Path(grid).is_file() else shipped.get(str(grid))
    if path is None:
        raise LookonceError(
            f"{grid} is neither a file nor a shipped grid. Give a TOML file or one of: {listing(shipped)}."
        )
    try:
        document = tomllib.loads("".join(read_lines(path)))
        file = msgspec.convert(document, _File)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise LookonceError(f"{path} is not a grid ({error}). See {shipped['rankings']} for an example.") from None
    if not document:
        raise LookonceError(f"{path} is empty. See {shipped['rankings']} for an example of a grid.")
    if unknown := document.keys() - vars(file).keys():
        raise LookonceError(
            f"{path} has {listing(sorted(unknown))} at its top. Put options under [options] or [[grid]]."
        )

    blocks = [
        {name: value if isinstance(value, list) else [value] for name, value in block.items()}
        for block in (file.grid if isinstance(file.grid, list) else [file.grid])
    ]
    seeds, sizes = list(dict.fromkeys(file.seeds)), [math.prod(map(len, block.values())) for block in blocks]
    if not all(sizes) or sum(sizes) * len(seeds) > MOST_RUNS:
        raise LookonceError(f"{path} has an empty list, or over {MOST_RUNS:,} runs. Change its [[grid]].")
    try:
        shared = _checked(file.options, types)
        cells = [
            _checked(dict(zip(block, row, strict=True)), types) for block in blocks for row in product(*block.values())
        ]
        settings = [make(*_layered(shared, cell, overrides)) for cell in cells]
    except LookonceError as error:
        raise LookonceError(f"{path}: {error}") from None
    return Grid(file.title or path.stem, seeds, list(dict.fromkeys(settings)))


def _checked(options: dict[str, Any], types: dict[str, Any]) -> dict[str, Any]:
    checked = {}
    for spelled, value in options.items():
        if (name := spelled.replace("-", "_")) not in types:
            names = (known.replace("_", "-") for known in types)
            raise LookonceError(f"{spelled} is not an option. Choose from: {listing(names, len(types))}.")
        try:
            checked[name] = msgspec.convert(value, types[name])
        except msgspec.ValidationError as error:
            raise LookonceError(f"{spelled} cannot be {value!r} ({error}). See: lookonce train --help") from None
    return checked


def _layered(
    shared: dict[str, Any], cell: dict[str, Any], overrides: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A cell's options, and those of them that it varies."""
    options: dict[str, Any] = {}
    for layer in (shared, cell, overrides):
        options |= ({"steps": None, "epochs": None} if layer.keys() & {"steps", "epochs"} else {}) | layer
    varied = {name: value for name, value in cell.items() if name not in overrides and options[name] is not None}
    return options, varied


def label_text(label: dict[str, Any]) -> str:
    def word(name: str, value: Any) -> str:
        return name if value is True else f"no {name}" if value is False else f"{name} {value}"

    return ", ".join(word(name.replace("_", "-"), value) for name, value in label.items()) or "shared options"
