"""`train`: from a store and a question file to a finished run."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError
from lookonce.store.hardware import import_torch
from lookonce.store.locking import is_vacant, sole_writer
from lookonce.store.messages import is_main_process, say
from lookonce.store.reading import Store
from lookonce.train.dataset import Dataset, read_labelled
from lookonce.train.features import choose_sets, describe, read_features, settle_options
from lookonce.train.prompting import build_prompts
from lookonce.train.runs import Run
from lookonce.train.settings import Preset, default_lr, parse_size, resolve_options
from lookonce.train.tokenizing import Tokenizer, reader_source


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
    source = reader_source(settings.model)
    settings, out = replace(settings, model=source.address), Path(out)
    earlier = _earlier_run(out)

    opened, annotations = Store.open(store), annotations or questions
    asked, truths = read_labelled(opened, questions, annotations)
    if earlier and not use:  # sets that were added since do not make the command ambiguous
        names = {found.name for found in opened.sets}
        use = [found["name"] for found in earlier.features.values() if found["name"] in names]
    sets = choose_sets(opened, prompt_options, use)
    features = read_features(opened, sets, asked)
    prompt_options = settle_options(prompt_options, features)
    say(describe(sets, prompt_options))

    same_model = earlier if earlier and earlier.settings.model == settings.model else None
    if same_model and same_model.is_finished and not same_model.settings.lora:
        folder, revision = same_model.model_folder, same_model.model_revision
    else:
        folder, revision = source.fetch(same_model.model_revision if same_model else None)

    import_torch()
    from lookonce.train.fitting import fit_reader
    from lookonce.train.models import read_config
    from lookonce.train.processes import join_processes

    tokenizer = Tokenizer(source, folder)
    if settings.lr is None:
        settings = replace(settings, lr=default_lr(read_config(source, folder).hidden_size))
    dataset = Dataset.of(build_prompts(asked, features, prompt_options, tokenizer), truths, settings, tokenizer)
    accelerator, hardware = join_processes(
        device, settings.precision or (earlier.precision if earlier else None), trackers, out
    )
    run = Run(
        out,
        settings,
        prompt_options,
        hardware.precision,
        revision,
        str(opened.path.resolve()),
        {
            kind: {"name": found.name, "fingerprint": found.fingerprint, "provenance": found.provenance}
            for kind, found in sets.items()
        },
        dataset.digests(Path(questions).name, Path(annotations).name),
        dataset.max_answer_tokens,
    )
    with sole_writer(out) if is_main_process() else nullcontext():
        if earlier := _earlier_run(out):  # again, now that nobody else can change it
            earlier.require_same(run)
        if run.is_finished:
            say(f"{out} has already finished training.")
        else:
            fit_reader(run, folder, dataset, tokenizer, accelerator, hardware, wanted_memory, compile)
    return run.summary()


def _earlier_run(out: Path) -> Run | None:
    """A run that stopped before its first checkpoint has nothing to lose, and is started afresh."""
    run = Run.find(out)
    if run is None and not is_vacant(out):
        raise LookonceError(f"--out {out} already exists and is not a run. Choose a new or empty folder.")
    return run if run and run.has_progress else None
