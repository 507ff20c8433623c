"""`train`: from a store and a question file to a finished run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from lookonce.store.disk import StrPath
from lookonce.store.feature_sets import Kind
from lookonce.store.hardware import import_torch
from lookonce.store.messages import say
from lookonce.store.reading import Store
from lookonce.train.dataset import Dataset, read_labelled
from lookonce.train.features import Features, Sets, choose_sets, describe, only_covered, read_features, settle_options
from lookonce.train.hints import HintPool, with_keys
from lookonce.train.prompting import build_prompts
from lookonce.train.runs import Run
from lookonce.train.sentences import SentenceEncoder
from lookonce.train.settings import (
    Preset,
    PromptOptions,
    TrainSettings,
    default_candidates,
    parse_size,
    resolve_options,
)
from lookonce.train.tokenizing import Tokenizer, reader_source

if TYPE_CHECKING:
    from lookonce.train.decoding import Decoder


@dataclass(frozen=True)
class Origin:
    """What a run's prompts and answers were made from."""

    store: str
    features: dict[Kind, dict[str, Any]]
    options: PromptOptions
    questions: str
    annotations: str
    encoder: SentenceEncoder | None  # for hints

    @classmethod
    def of(
        cls,
        store: Store,
        sets: Sets,
        options: PromptOptions,
        questions: StrPath,
        annotations: StrPath,
        earlier: Run | None = None,
    ) -> "Origin":
        encoder = SentenceEncoder.named(options.encoder) if options.hints else None
        if encoder and earlier and earlier.prompts.encoder == encoder.model:
            encoder = SentenceEncoder.named(encoder.model, earlier.encoder_revision)
        options = replace(options, encoder=encoder.model if encoder else None)
        features = recorded(sets)
        return cls(str(store.path.resolve()), features, options, Path(questions).name, Path(annotations).name, encoder)


def train(
    store: StrPath,
    questions: StrPath,
    annotations: StrPath | None,
    out: StrPath,
    *,
    preset: Preset | None = None,
    use: Sequence[str] = (),
    device: str | None = None,
    max_memory: str | None = None,
    compile: bool | None = None,
    trackers: Sequence[str] = (),
    **options: Any,
) -> dict[str, Any]:
    """Fine-tunes a reader into the folder `out`. The same call resumes it, and does nothing once it has finished.

    `annotations` is None where the question file has the answers too.
    `options` are those of `PromptOptions` and `TrainSettings`.
    Returns the `steps` taken, their `seconds`, the last `loss` and the `holdout_accuracy`.
    """
    prompt_options, settings = resolve_options(preset, options)
    wanted_memory = None if max_memory is None else parse_size(max_memory)
    earlier = Run.begun(Path(out))

    opened, annotations = Store.open(store), annotations or questions
    asked = read_labelled(opened, questions, annotations)
    sets = choose_sets(opened, prompt_options, use or sets_in_use(opened, earlier))
    asked = only_covered(opened, sets, asked) if settings.skip_uncovered else asked
    features = read_features(opened, sets, asked, can_skip=True)
    origin = Origin.of(opened, sets, settle_options(prompt_options, features), questions, annotations, earlier)
    say(describe(sets, origin.options))

    def make_prompts(tokenizer: Tokenizer) -> pl.DataFrame:
        return training_prompts(opened, asked, features, origin, settings.holdout, tokenizer, device)

    candidates = default_candidates(preset)
    run, _ = train_on(make_prompts, origin, settings, candidates, Path(out), device, wanted_memory, compile, trackers)
    return run.summary()


def recorded(sets: Sets) -> dict[Kind, dict[str, Any]]:
    return {
        kind: {"name": found.name, "fingerprint": found.fingerprint, "provenance": found.provenance}
        for kind, found in sets.items()
    }


def sets_in_use(store: Store, earlier: Run | None) -> list[str]:
    """Sets that were added since a run began do not make its command ambiguous."""
    names = [found["name"] for found in earlier.features.values()] if earlier else []
    return [found.name for found in store.sets if found.name in names]


def training_prompts(
    store: Store,
    asked: pl.DataFrame,
    features: Features,
    origin: Origin,
    holdout: float,
    tokenizer: Tokenizer,
    device: str | None = None,
    trained: int | None = None,
) -> pl.DataFrame:
    """Hints come from the first `trained` questions, or all, without those that are held out."""
    if origin.encoder:
        asked = with_keys(asked, features, store, origin.encoder, device)
        features = HintPool.of(asked[:trained], holdout).hinted(asked, features, origin.options.hints)
    return build_prompts(asked, features, origin.options, tokenizer)


def train_on(
    make_prompts: Callable[[Tokenizer], pl.DataFrame],
    origin: Origin,
    settings: TrainSettings,
    candidates: int,
    out: Path,
    device: str | None,
    wanted_memory: int | None,
    compiled: bool | None = None,
    trackers: Sequence[str] = (),
    keep_model: bool = True,
) -> tuple[Run, "Decoder | None"]:
    """The part of `train` that needs no store. The prompts come with their `answers`.

    It also returns the model, ready to answer, unless the run had already finished.
    """
    source, earlier = reader_source(settings.model), Run.begun(out)
    settings = replace(settings, model=source.address)
    same_model = earlier if earlier and earlier.settings.model == settings.model else None
    if same_model and same_model.is_finished and not same_model.settings.lora:
        folder, revision = same_model.model_folder, same_model.model_revision
    else:
        folder, revision = source.fetch(same_model.model_revision if same_model else None)

    import_torch()
    from lookonce.train.fitting import fit_reader
    from lookonce.train.models import is_classifier, read_config, settle_for_model
    from lookonce.train.processes import join_processes

    tokenizer, config = Tokenizer(source, folder), read_config(source, folder)
    settings = settle_for_model(settings, origin.options, config, tokenizer)
    dataset = Dataset.of(make_prompts(tokenizer), settings, tokenizer, is_classifier(config))
    accelerator, hardware = join_processes(
        device, settings.precision or (earlier.precision if earlier else None), trackers, out
    )
    run = Run(
        out,
        settings,
        origin.options,
        hardware.precision,
        revision,
        origin.store,
        origin.features,
        dataset.digests(origin.questions, origin.annotations),
        dataset.max_answer_tokens,
        origin.encoder.revision if origin.encoder else None,
        candidates=candidates,
    )
    with run.claimed() as has_work:
        if not has_work:
            return run, None
        return run, fit_reader(
            run, folder, dataset, tokenizer, accelerator, hardware, wanted_memory, compiled, keep_model
        )
