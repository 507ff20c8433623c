"""`predict`: a finished run's answers, from prompts built exactly as it built them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from lookonce.store.disk import StrPath, require_free
from lookonce.store.errors import LookonceError
from lookonce.store.hardware import Precision, import_torch
from lookonce.store.messages import is_main_process, say
from lookonce.store.prediction_files import Prediction, is_spreadsheet, write_predictions, write_spreadsheet
from lookonce.store.question_files import public_id, read_questions
from lookonce.store.reading import Store
from lookonce.train.dataset import token_arrays
from lookonce.train.features import Features, Sets, read_features, settle_options
from lookonce.train.hints import HintPool, with_keys
from lookonce.train.prompting import build_prompts
from lookonce.train.runs import Run
from lookonce.train.sentences import SentenceEncoder
from lookonce.train.settings import require_candidates
from lookonce.train.tokenizing import Tokenizer, reader_source

if TYPE_CHECKING:
    from lookonce.train.decoding import Decoder


def predict(
    run: StrPath,
    questions: StrPath,
    out: StrPath | None = None,
    *,
    store: StrPath | None = None,
    use: Sequence[str] = (),
    overwrite: bool = False,
    candidates: int | None = None,
    device: str | None = None,
    precision: Precision | None = None,
) -> list[dict[str, Any]]:
    """Each `question_id` with its `answer`, and its `choice` if it has choices.

    `out` gets the submission file or, if it ends in .csv or .tsv, a spreadsheet of images, questions and answers.
    `candidates` replaces the run's number of answers to select among, and lists them with their chances.

    `store` replaces the run's own store, and `use` names sets to read in place of those that it trained on.
    """
    require_candidates(candidates)
    if (opened := Run.open(run)).multi:
        raise LookonceError(f"{run} chooses among several images. Use: lookonce multi predict {run} --set SET")
    if out is not None:
        require_free("--out", Path(out), overwrite)
    source, sets = open_features(opened, store, use)
    asked = source.identify_images(read_questions(questions))
    prompts = run_prompts(opened, source, asked, read_features(source, sets, asked), device)
    answered = answer_prompts(load_decoder(opened, device, precision), prompts, candidates or opened.candidates)
    answered = answered if candidates else answered.drop("candidates", strict=False)
    if out is not None and is_main_process():
        if is_spreadsheet(Path(out)):
            write_spreadsheet(Path(out), answered)
        else:
            write_predictions(Path(out), as_predictions(answered))
    rows = answered.select("question_id", pl.col("^(answer|choice|candidates)$")).to_dicts()
    return [row | {"question_id": public_id(row["question_id"])} for row in rows]


def as_predictions(answered: pl.DataFrame) -> dict[str, Prediction]:
    rows = answered.select("question_id", pl.col("^(answer|choice)$")).iter_rows()
    return {key: Prediction(*rest) for key, *rest in rows}


def open_features(run: Run, store: StrPath | None, use: Sequence[str]) -> tuple[Store, Sets]:
    """Finds the run's sets by how they were made, so that a name that now means something else is not trusted."""
    if store is None and not Path(run.store).exists():
        raise LookonceError(f"{run.folder} was trained on {run.store}, which is gone. Say where it is with --store.")
    opened = Store.open(store or run.store)
    named = {found.kind for found in map(opened.named, use)}
    sets: Sets = {}
    for kind, trained_on in run.features.items():
        same = next((found for found in opened.sets if found.fingerprint == trained_on["fingerprint"]), None)
        if not (found := opened.choose(kind, use) if kind in named else same):
            raise LookonceError(
                f"{opened.path} lacks the {kind} that {run.folder} was trained on ({trained_on['name']}). "
                "Add them, or name another set to read with --use NAME."
            )
        if found is not same:
            say(f"Reading {kind} from {found.name}. The run was trained on {trained_on['name']}.")
        sets[kind] = found
    return opened, sets


def _tokenizer(run: Run) -> Tokenizer:
    return Tokenizer(reader_source(str(run.model_folder)))


def run_prompts(
    run: Run, store: Store, asked: pl.DataFrame, features: Features, device: str | None, keep: bool = True
) -> pl.DataFrame:
    """`keep` adds new sentence vectors to the store."""
    import_torch()  # before the tokenizer's library does, so that it gets our settings
    if run.prompts.hints:
        pool, encoder = HintPool.read(run.folder), SentenceEncoder.named(run.prompts.encoder, run.encoder_revision)
        asked = with_keys(asked, features, store, encoder, device, keep)
        features = pool.hinted(asked, features, run.prompts.hints)
    return build_prompts(asked, features, settle_options(run.prompts, features), _tokenizer(run))


def load_decoder(run: Run, device: str | None, precision: Precision | None, show_progress: bool = True) -> "Decoder":
    from lookonce.train.classifier import Classifier
    from lookonce.train.decoding import Decoder
    from lookonce.train.models import load_trained
    from lookonce.train.processes import join_processes

    accelerator, hardware = join_processes(device, precision)
    reader = load_trained(run, hardware)
    spelling = reader.classes if isinstance(reader, Classifier) else _tokenizer(run)
    return Decoder(reader, spelling, run.max_answer_tokens, accelerator, show_progress=show_progress)


def answer_prompts(decoder: "Decoder", prompts: pl.DataFrame, candidates: int) -> pl.DataFrame:
    """Adds `answer`, then `candidates` if there are several, and `choice` for questions with `choices`."""
    from lookonce.train.decoding import select

    sources = token_arrays(prompts)
    columns: dict[str, Any]
    if candidates == 1:
        columns = {"answer": decoder.answers(sources)}
    else:
        found = decoder.candidates(sources, candidates)
        listed = [[{"answer": text, "chance": chance} for text, chance in best] for best in found]
        columns = {"answer": list(map(select, found)), "candidates": listed}
    if "choices" in prompts:
        columns["choice"] = decoder.choices(sources, prompts["choices"].to_list())
    return prompts.hstack(pl.DataFrame(columns))
