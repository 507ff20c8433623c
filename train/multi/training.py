"""`multi train`: either method, through the one trainer."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import polars as pl

from lookonce.store.disk import StrPath, atomically, sha256_of_value, write_json
from lookonce.store.hardware import Hardware, import_torch
from lookonce.store.messages import is_main_process, say
from lookonce.store.reading import Store
from lookonce.store.set_files import images_of, read_set
from lookonce.store.vqa_accuracy import vqa_accuracy
from lookonce.train.dataset import held_out
from lookonce.train.features import Sets, choose_sets, describe, read_features, settle_options
from lookonce.train.multi.answering import READER, TRAINED_IMAGES, about, chosen_images
from lookonce.train.multi.options import LSTM, Choices, default_method, question_source, resolve_multi
from lookonce.train.multi.sight import Sight, read_sight, text_sets
from lookonce.train.runs import Run
from lookonce.train.sentences import SentenceEncoder
from lookonce.train.settings import DEFAULT_ENCODER, default_candidates, parse_size
from lookonce.train.training import Origin, recorded, sets_in_use, train_on, training_prompts

if TYPE_CHECKING:
    from accelerate import Accelerator

    from lookonce.train.multi.chooser import Chooser


def multi_train(
    store: StrPath,
    image_set: StrPath,
    out: StrPath,
    *,
    method: str | None = None,
    use: Sequence[str] = (),
    device: str | None = None,
    max_memory: str | None = None,
    trackers: Sequence[str] = (),
    **options: Any,
) -> dict[str, Any]:
    """Trains an image chooser and an answerer into the folder `out`. The same call resumes it.

    `options` are those of `MultiSettings` and of `train`. For the text route, `model` and `lr` are the reader's.
    """
    opened, earlier = Store.open(store), Run.begun(out := Path(out))
    use = use or sets_in_use(opened, earlier)
    method = method or (earlier.multi.method if earlier and earlier.multi else default_method(opened, use))
    choices, memory = resolve_multi(options | {"method": method}), parse_size(max_memory) if max_memory else None
    rows, sets = read_set(image_set), choose_multi_sets(opened, choices, use)
    sight = read_sight(opened, sets, method, images := images_of(rows))
    model, folder, revision = _fetch(choices, earlier)

    import_torch()
    from lookonce.train.processes import join_processes

    precision = choices.chooser.precision or (earlier.precision if earlier else None)
    accelerator, hardware = join_processes(device, precision, trackers, out)
    data = {
        "set": {"name": Path(image_set).name, "sha256": sha256_of_value(rows.rows())},
        "prompts": {"sha256": sha256_of_value([*map(sight, images)] if method == "text" else None)},
    }
    settings, place = replace(choices.chooser, model=model), str(opened.path.resolve())
    run = Run(
        out,
        settings,
        choices.prompts,
        hardware.precision,
        revision,
        place,
        recorded(sets),
        data,
        1,
        None,
        choices.multi,
    )
    with run.claimed() as has_work:
        if has_work and is_main_process():
            run.save()  # marks the folder as a run before anything else is put in it
            write_json(out / TRAINED_IMAGES, images.to_list(), indent=None)
        accelerator.wait_for_everyone()
        if method == "text" and choices.multi.blind != "question":
            _train_reader(opened, sets, rows, Path(image_set), choices, out / READER, device, memory)
        if has_work:
            is_held = held_out(rows["true_image_ids"].list.first(), settings.holdout)
            chooser = _new_chooser(run, folder, hardware, sight, rows.filter(~is_held), opened)
            _fit(run, chooser, rows.filter(~is_held), rows.filter(is_held), accelerator, hardware, memory)
    return run.summary()


def choose_multi_sets(store: Store, choices: Choices, use: Sequence[str]) -> Sets:
    if choices.multi.blind == "images":
        return {}
    if choices.multi.method == "attention":
        return store.array_sets(use, regions=choices.multi.regions, grids=True)
    text_sets(store, use)  # refuses captions that saw the questions
    return choose_sets(store, choices.prompts, use, per_image=True)


def _fetch(choices: Choices, earlier: Run | None) -> tuple[str, Path, str]:
    """The pretrained encoder's name, folder and revision."""
    if choices.multi.method == "text":
        source = SentenceEncoder.source_of(choices.prompts.encoder or DEFAULT_ENCODER)
    elif choices.multi.question_encoder == LSTM:
        return LSTM, Path(), ""
    else:
        source = question_source(choices.multi.question_encoder)
    is_same = earlier and earlier.settings.model == source.address
    return source.address, *source.fetch(earlier.model_revision if earlier and is_same else None)


def _train_reader(
    store: Store,
    sets: Sets,
    rows: pl.DataFrame,
    image_set: Path,
    choices: Choices,
    out: Path,
    device: str | None,
    memory: int | None,
) -> None:
    """An ordinary run, on each question's first true image."""
    asked = about(rows, rows["true_image_ids"].list.first())
    features = read_features(store, sets, asked)
    origin = Origin.of(store, sets, settle_options(choices.prompts, features), image_set, image_set, Run.begun(out))
    say(describe(sets, origin.options))
    make_prompts = partial(training_prompts, store, asked, features, origin, choices.reader.holdout, device=device)
    train_on(make_prompts, origin, choices.reader, default_candidates(None), out, device, memory)


def _new_chooser(
    run: Run, folder: Path, hardware: Hardware, sight: Sight, rows: pl.DataFrame, store: Store
) -> "Chooser":
    assert run.multi
    if run.multi.method == "text":
        from lookonce.train.multi.text_chooser import TextChooser

        source = SentenceEncoder.source_of(run.settings.model)
        return TextChooser.open(source, folder, hardware, sight, run.multi.blind == "question").with_dropout(
            run.settings.dropout
        )
    from lookonce.train.multi.attention import AttentionModel

    encoder = SentenceEncoder.named(run.prompts.encoder) if run.multi.loss == "embedding" else None
    return AttentionModel.new(
        run, hardware, sight, rows, encoder and partial(encoder.vectors, store, device=hardware.device)
    )


def _fit(
    run: Run,
    chooser: "Chooser",
    rows: pl.DataFrame,
    held: pl.DataFrame,
    accelerator: "Accelerator",
    hardware: Hardware,
    memory: int | None,
) -> None:
    from lookonce.train.budget import Budget, gigabytes
    from lookonce.train.examples import hardest_batch, total_steps
    from lookonce.train.loop import fit
    from lookonce.train.memory_plan import make_plan

    assert run.multi
    held_groups, groups = chooser.groups(held) if len(held) else [], chooser.groups(rows)
    chooser.any_image, only_chooses = groups[0].images[0], run.multi.method == "text"
    names = " and ".join(found["name"] for found in run.features.values()) or "no features"
    say(
        f"Training the {'chooser' if only_chooses else 'attention model'} with {run.settings.model} and {names}, on "
        f"{len(groups):,} questions for {total_steps(len(groups), run.settings):,} steps, on {hardware}."
    )

    def score_holdout() -> float:
        verdicts = chooser.eval().judge(held_groups)
        chooser.train()
        chosen = chosen_images(held, [each.weights for each in verdicts])
        picked = round(100 * fmean(held["true_image_ids"].list.contains(chosen)), 2)
        if only_chooses:
            return picked
        say(f"The image is right for {picked:.2f}% of the held-out questions.")
        return round(100 * fmean(map(vqa_accuracy, (each.answer for each in verdicts), held["answers"].to_list())), 2)

    budget = Budget.of(hardware.device, memory)
    plan = make_plan(run, chooser.train(), hardest_batch(groups, run.settings)[:: accelerator.num_processes], budget)
    fit(run, chooser, groups, plan, budget, accelerator, False, score_holdout if held_groups else None)
    if accelerator.is_main_process:
        with atomically(run.model_folder) as folder, question_source(run.settings.model).quiet():
            chooser.save(folder)
        run.checkpoint.unlink(missing_ok=True)
    accelerator.wait_for_everyone()
    say(f"Saved {run.model_folder}. Peak memory was {gigabytes(budget.peak())}.")
