"""`prompts`: exactly what the model will read."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError, flag, listing
from lookonce.store.messages import say
from lookonce.store.question_files import public_id, read_questions
from lookonce.store.reading import Store
from lookonce.train.answering import open_features, run_prompts
from lookonce.train.dataset import read_labelled
from lookonce.train.features import choose_sets, describe, read_features, settle_options
from lookonce.train.multi.answering import reader_of
from lookonce.train.runs import Run
from lookonce.train.settings import Preset, resolve_options
from lookonce.train.tokenizing import Tokenizer, reader_source
from lookonce.train.training import Origin, training_prompts


def prompts(
    store: StrPath,
    questions: StrPath,
    *,
    annotations: StrPath | None = None,
    run: StrPath | None = None,
    preset: Preset | None = None,
    use: Sequence[str] = (),
    device: str | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Each question's prompt, with its length in `tokens` and whether the budget `cut` it.

    With `annotations` it has its `answers` too.
    Hints come from answers: with `annotations` the prompts are those of `train`, and with `run` those of `predict`.
    `options` are those of `PromptOptions`, `holdout`, and `model`, whose tokenizer counts the tokens.
    """
    if run is None:
        built = _as_trained(Store.open(store), questions, annotations, preset, use, device, options)
    elif given := [
        name for name, value in (options | {"preset": preset, "annotations": annotations}).items() if value is not None
    ]:
        raise LookonceError(f"--run has its own options. Leave out {listing(map(flag, given))}.")
    elif not (trained := reader_of(Run.open(run))):
        raise LookonceError(f"{run} reads no prompts. Give a run of train, or of multi train --method text.")
    else:
        opened, sets = open_features(trained, store, use)
        asked = opened.identify_images(read_questions(questions))
        built = run_prompts(trained, opened, asked, read_features(opened, sets, asked), device)
    rows = built.select(
        "question_id", "image_id", "prompt", pl.col("tokens").list.len(), "cut", pl.col("^answers$")
    ).to_dicts()
    return [row | {"question_id": public_id(row["question_id"])} for row in rows]


def _as_trained(
    store: Store,
    questions: StrPath,
    annotations: StrPath | None,
    preset: Preset | None,
    use: Sequence[str],
    device: str | None,
    options: dict[str, Any],
) -> pl.DataFrame:
    chosen, settings = resolve_options(preset, options)
    if chosen.hints and annotations is None:
        if options.get("hints"):
            raise LookonceError("--hints come from answers. Give --annotations FILE, or a trained --run.")
        say("Training adds hints to these prompts. To see them, give --annotations FILE or --run RUN.")
        chosen = replace(chosen, hints=0)
    asked = (
        read_labelled(store, questions, annotations)
        if annotations
        else store.identify_images(read_questions(questions))
    )
    sets = choose_sets(store, chosen, use)
    features = read_features(store, sets, asked)
    origin = Origin.of(store, sets, settle_options(chosen, features), questions, annotations or questions)
    say(describe(sets, origin.options))
    return training_prompts(
        store, asked, features, origin, settings.holdout, Tokenizer(reader_source(settings.model)), device
    )
