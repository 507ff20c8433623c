"""From a grid to its jobs. Each distinct set of prompts is built and tokenised once, for its runs to share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.evaluate.grids import Setting, label_text
from lookonce.evaluate.sweep_folder import Entry
from lookonce.evaluate.sweep_job import Job, ReaderJob
from lookonce.store.disk import StrPath, atomically, sha256_of_value
from lookonce.store.errors import LookonceError
from lookonce.store.feature_sets import free_name
from lookonce.store.reading import Store
from lookonce.train.dataset import held_out, read_labelled
from lookonce.train.features import choose_sets, only_covered, read_features, settle_options
from lookonce.train.hints import KEY
from lookonce.train.settings import PromptOptions
from lookonce.train.tokenizing import Tokenizer, reader_source
from lookonce.train.training import Origin, training_prompts


@dataclass(frozen=True)
class Split:
    questions: StrPath
    annotations: StrPath


def with_own_set(store: Store, use: Sequence[str], own_set: str | None) -> list[str]:
    """A setting's own set replaces the sweep's set of that kind."""
    replaced = own_set and store.named(own_set).kind
    return [name for name in use if store.named(name).kind != replaced] + ([own_set] if own_set else [])


class Planner:
    def __init__(
        self,
        store: Store,
        train: Split,
        test: Split | None,
        out: Path,
        use: Sequence[str],
        memory: int | None,
        keep: bool,
    ) -> None:
        self.store, self.train, self.out, self.use, self.memory, self.keep = store, train, out, use, memory, keep
        self.test_annotations = str(Path((test or train).annotations).absolute())
        self.asked = read_labelled(store, train.questions, train.annotations)
        self.tested = read_labelled(store, test.questions, test.annotations) if test else None
        self._prompts, self._model = cache(self._save_prompts), cache(self._identify_model)

    def plan(self, setting: Setting, label: dict[str, Any], seeds: Sequence[int]) -> tuple[Entry, list[Job]]:
        """A run's folder is named by all that decides its result, so that a wrong one is never reused."""
        training = replace(setting.training, model=reader_source(setting.training.model).address)
        # Settings that differ only in what they hold out share prompts, unless it changes the hints or the test.
        holdout = training.holdout if self.tested is None or setting.prompts.hints else 0
        origin, prompts = self._prompts(setting.prompts, setting.use, training.model, training.skip_uncovered, holdout)
        options = replace(setting, prompts=origin.options, training=training).options
        # Options that are off are left out, so that one added in a later version does not rename finished runs.
        deciding = {name: value for name, value in options.items() if value and name != "use"}
        sets = {kind: found["fingerprint"] for kind, found in origin.features.items()}
        digest = sha256_of_value([deciding, sets, prompts, self._model(training.model)])[:10]
        words = (origin.options.format, origin.options.rank, origin.options.rank and origin.options.top_k)
        name = free_name("-".join(str(word) for word in (Path(training.model).name, *words) if word), set())
        runs = [f"runs/{name}-{digest}-seed{seed}" for seed in seeds]
        jobs: list[Job] = [
            ReaderJob(
                f"{label_text(label)}, seed {seed}",
                str(self.out / run),
                seed,
                self.keep,
                str(self.out / prompts),
                origin,
                replace(training, seed=seed),
                setting.candidates,
                self.test_annotations,
                self.memory,
            )
            for seed, run in zip(seeds, runs, strict=True)
        ]
        return Entry(label, options, {str(kind): found for kind, found in origin.features.items()}, prompts, runs), jobs

    @staticmethod
    def _identify_model(model: str) -> str:
        source = reader_source(model)
        return source.local_revision() if source.is_local else model

    def _save_prompts(
        self, options: PromptOptions, own_set: str | None, model: str, skip_uncovered: bool, holdout: float
    ) -> tuple[Origin, str]:
        store, asked = self.store, self.asked
        sets = choose_sets(store, options, with_own_set(store, self.use, own_set))
        asked = only_covered(store, sets, asked) if skip_uncovered else asked
        tested = asked.filter(held_out(asked["image_id"], holdout)) if self.tested is None else self.tested
        if not len(tested):
            raise LookonceError("No question is held out to score. Raise holdout, or give --test-questions.")
        parts = [asked.with_columns(split=pl.lit("train")), tested.with_columns(split=pl.lit("test"))]
        both = pl.concat(parts, how="diagonal")
        features = read_features(store, sets, both)
        origin = Origin.of(store, sets, settle_options(options, features), self.train.questions, self.train.annotations)
        prompts = training_prompts(
            store, both, features, origin, holdout, Tokenizer(reader_source(model)), trained=len(asked)
        )
        content = [
            prompts.drop("tokens", "image", KEY, strict=False).write_json(),
            asdict(origin.options),
            self._model(model),
        ]
        name = f"prompts/{sha256_of_value(content)[:16]}.parquet"
        if not (self.out / name).exists():
            with atomically(self.out / name) as partial:
                prompts.write_parquet(partial)
        return origin, name
