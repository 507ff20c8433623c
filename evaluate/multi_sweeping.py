"""`multi sweep`: a grid of multi-image runs, with the two blind baselines beside them."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.evaluate.grids import MULTI_TYPES, label_text, read_grid
from lookonce.evaluate.multi_scoring import multi_score
from lookonce.evaluate.sweep_folder import PREDICTIONS, RESULT, Entry, read_result
from lookonce.evaluate.sweep_job import Job
from lookonce.evaluate.sweep_plan import with_own_set
from lookonce.evaluate.sweeping import run_grid
from lookonce.evaluate.time_estimate import passes, reader_operations
from lookonce.store.disk import StrPath, atomically, sha256_of_value, write_json
from lookonce.store.errors import LookonceError, listing
from lookonce.store.reading import Store
from lookonce.store.set_files import images_of, read_set
from lookonce.train.multi.answering import READER, about, multi_predict
from lookonce.train.multi.options import Choices, applicable, default_method, resolve_multi
from lookonce.train.multi.training import choose_multi_sets, multi_train
from lookonce.train.runs import Run
from lookonce.train.settings import default_candidates
from lookonce.train.tokenizing import Tokenizer, reader_source
from lookonce.train.training import recorded

# For the estimate of time: a chooser's operations for one question about four images, and a prompt's usual tokens.
_PER_QUESTION, _PROMPT_TOKENS = {"attention": 0.9e9, "text": 1.5e9}, 60


@dataclass(frozen=True)
class MultiSetting:
    choices: Choices
    use: str | None
    given: dict[str, Any] = field(compare=False)
    varied: dict[str, Any] = field(compare=False)

    @classmethod
    def of(cls, options: dict[str, Any], varied: dict[str, Any]) -> "MultiSetting":
        """A grid may compare the methods, so an option is left out for the one that it does not apply to."""
        given = applicable(options)
        return cls(resolve_multi(given), options.get("use"), given, varied)

    @property
    def options(self) -> dict[str, Any]:
        own = asdict(self.choices.chooser) | asdict(self.choices.multi)
        if self.choices.multi.method == "text":
            own |= asdict(self.choices.prompts) | asdict(self.choices.reader)
        return applicable(own) | {"use": self.use}

    def blinded(self, to: str) -> "MultiSetting":
        return self.of(self.given | {"use": self.use, "blind": to}, {"blind": to})


@dataclass(frozen=True)
class MultiJob(Job):
    store: str
    sets: tuple[str, str]
    sizes: tuple[int, int]
    setting: MultiSetting
    use: list[str]
    memory: str | None

    def operations(self) -> float:
        choices = self.setting.choices
        reading = (
            reader_operations(choices.reader, _PROMPT_TOKENS, *self.sizes, default_candidates(None))
            if choices.multi.method == "text"
            else 0
        )
        return reading + _PER_QUESTION[choices.multi.method] * passes(choices.chooser, *self.sizes)

    def do(self, device: str | None) -> None:
        folder = Path(self.folder)
        options: dict[str, Any] = self.setting.given | {"seed": self.seed}
        multi_train(self.store, self.sets[0], folder, use=self.use, device=device, max_memory=self.memory, **options)
        run = Run.open(folder)
        multi_predict(
            folder, self.sets[1], folder / PREDICTIONS, overwrite=True, device=device, precision=run.precision
        )
        scores = multi_score(folder / PREDICTIONS, self.sets[1])
        facts = {"accuracy": scores["word_accuracy"], "precision": run.precision, "kept_model": self.keep_model}
        write_json(folder / RESULT, facts | {"training_seconds": run.summary()["seconds"]} | scores)
        self.drop_unwanted_checkpoint()

    def drop_unwanted_checkpoint(self) -> None:
        if (result := read_result(Path(self.folder))) and not (result["kept_model"] or self.keep_model):
            for name in ("model", READER):
                shutil.rmtree(Path(self.folder, name), ignore_errors=True)


def multi_sweep(
    store: StrPath,
    grid: StrPath,
    image_set: StrPath,
    test_set: StrPath,
    out: StrPath,
    *,
    seeds: Sequence[int] = (),
    use: Sequence[str] = (),
    keep_models: bool = False,
    max_memory: str | None = None,
    devices: Sequence[str] = (),
    ray: str | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """As `sweep`, for the options of `multi_train`.

    The first setting is also run without the question and without the images, for `report` to set beside the others.
    """
    opened, out = Store.open(store), Path(out).absolute()
    trained, tested = read_set(image_set), read_set(test_set)
    if shared := set(images_of(trained)).intersection(images_of(tested)):
        raise LookonceError(
            f"{image_set} and {test_set} share {len(shared):,} images ({listing(sorted(shared))}). Build them from "
            "different splits' questions, and give a pool --split train for one and --split test for the other."
        )
    method = {"method": default_method(opened, use)}
    overrides = {name: value for name, value in overrides.items() if value is not None}
    chosen = read_grid(grid, overrides, MULTI_TYPES, lambda options, varied: MultiSetting.of(method | options, varied))
    baselines = [chosen.settings[0].blinded(to) for to in ("question", "images")]
    chosen = replace(chosen, settings=list(dict.fromkeys(chosen.settings + baselines)))
    for model in {each.choices.reader.model for each in chosen.settings if each.choices.multi.method == "text"}:
        Tokenizer(reader_source(model))  # refuses a wrong name once, and before any run
    questions = f"prompts/{sha256_of_value([trained.rows(), tested.rows()])[:16]}.parquet"

    def plan(setting: MultiSetting, label: dict[str, Any], seeds: Sequence[int]) -> tuple[Entry, list[Job]]:
        if not (out / questions).exists():
            _save_questions(out / questions, train=trained, test=tested)
        sets = choose_multi_sets(opened, setting.choices, with_own_set(opened, use, setting.use))
        features = {str(kind): found for kind, found in recorded(sets).items()}
        digest = sha256_of_value([asdict(setting.choices), questions, [found.fingerprint for found in sets.values()]])
        runs = [f"runs/{setting.choices.multi.method}-{digest[:10]}-seed{seed}" for seed in seeds]
        files = str(Path(image_set).absolute()), str(Path(test_set).absolute())
        common = str(opened.path.absolute()), files, (len(trained), len(tested)), setting
        names = [found.name for found in sets.values()]
        jobs: list[Job] = [
            MultiJob(f"{label_text(label)}, seed {seed}", str(out / run), seed, keep_models, *common, names, max_memory)
            for seed, run in zip(seeds, runs, strict=True)
        ]
        return Entry(label, setting.options, features, questions, runs), jobs

    return run_grid(chosen, seeds, plan, (Path(image_set).name, Path(test_set).name), out, devices, ray)


def _save_questions(path: Path, **splits: pl.DataFrame) -> None:
    """In the columns that a report reads of any sweep's prompts."""
    rows = pl.concat(
        about(rows, rows["true_image_ids"].list.first()).with_columns(split=pl.lit(split))
        for split, rows in splits.items()
    )
    with atomically(path) as partial:
        rows.with_columns(prompt="question", category=pl.lit(None, pl.String)).write_parquet(partial)
