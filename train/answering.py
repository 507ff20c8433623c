"""`predict` and `ask`: a finished run's answers, from prompts built exactly as it built them."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from lookonce.store.disk import StrPath, require_free
from lookonce.store.errors import LookonceError
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.hardware import Precision, import_torch
from lookonce.store.image_ids import digest_of, id_of_name
from lookonce.store.messages import is_main_process, say
from lookonce.store.prediction_files import Prediction, write_predictions
from lookonce.store.question_files import public_id, read_questions
from lookonce.store.reading import Store
from lookonce.store.records import NO_DIGEST, flatten_objects
from lookonce.store.words import Embed
from lookonce.train.dataset import token_arrays
from lookonce.train.features import Features, Sets, read_features, settle_options, with_vectors
from lookonce.train.prompting import build_prompts
from lookonce.train.runs import Run
from lookonce.train.settings import require_candidates
from lookonce.train.tokenizing import Tokenizer, reader_source

if TYPE_CHECKING:
    from lookonce.train.decoding import Decoder

# lookonce.precompute.look_at
Look = Callable[[Path, str, Store, Sets, dict[Kind, str | None], str | None], dict[Kind, pl.Series]]


def predict(
    run: StrPath,
    questions: StrPath,
    out: StrPath | None = None,
    *,
    store: StrPath | None = None,
    use: Sequence[str] = (),
    overwrite: bool = False,
    candidates: int = 1,
    device: str | None = None,
    precision: Precision | None = None,
) -> list[dict[str, Any]]:
    """Each `question_id` with its `answer`, and its `choice` if it has choices. `out` gets the submission file.

    With several `candidates`, each question lists them with their chances, and the answer is selected among them.

    `store` replaces the run's own store, and `use` names sets to read in place of those that it trained on.
    """
    require_candidates(candidates)
    opened = Run.open(run)
    if out is not None:
        require_free("--out", Path(out), overwrite)
    source, sets = _open_features(opened, store, use)
    asked = source.identify_images(read_questions(questions))
    answered = _answer(opened, asked, read_features(source, sets, asked), candidates, device, precision)
    if out is not None and is_main_process():
        write_predictions(Path(out), as_predictions(answered))
    rows = answered.select("question_id", pl.col("^(answer|choice|candidates)$")).to_dicts()
    return [row | {"question_id": public_id(row["question_id"])} for row in rows]


def as_predictions(answered: pl.DataFrame) -> dict[str, Prediction]:
    rows = answered.select("question_id", pl.col("^(answer|choice)$")).iter_rows()
    return {key: Prediction(*rest) for key, *rest in rows}


def ask(
    run: StrPath,
    image: StrPath | int,
    question: str,
    *,
    store: StrPath | None = None,
    use: Sequence[str] = (),
    caption: str | None = None,
    captioner: str | None = None,
    detector: str | None = None,
    candidates: int = 1,
    device: str | None = None,
    precision: Precision | None = None,
    look: Look | None = None,
    embed: Embed | None = None,
) -> dict[str, Any]:
    """The `answer` and the `prompt` for one question about a cached image or a file. The store is not changed.

    For a new file pass `look=lookonce.precompute.look_at`, and for new words `embed=lookonce.precompute.embed_words`.
    `captioner` and `detector` stand in for sets that were imported, and `caption` replaces the caption.
    """
    if not (question := " ".join(question.split())):
        raise LookonceError("The question is empty. Give one, in quotes.")
    require_candidates(candidates)
    opened, path = Run.open(run), Path(str(image))
    source, sets = _open_features(opened, store, use)
    image_id = _cached_file(source, path) if path.is_file() else source.find_image(str(image))
    asked = pl.DataFrame({"question_id": ["1"], "image_id": [image_id or 0], "question": [question]})

    columns: dict[Kind, pl.Series] = (
        {} if caption is None or "captions" not in sets else {"captions": pl.Series([caption])}
    )
    unseen: Sets = {}
    for kind, found in sets.items():
        if kind in ("vectors", *columns):
            continue
        if image_id is not None and len(cached := _cached_column(source, found, image_id, question)):
            columns[kind] = cached
        elif found.keyed_by == "question" and not (path.is_file() and (captioner or not found.is_imported)):
            raise LookonceError(
                f"The captions in {found.name} were each written for one question, and this is not one of them. "
                f"Give a caption with --caption TEXT, or the image's file{' and a --captioner' * found.is_imported}."
            )
        elif not path.is_file():
            raise LookonceError(f"The set {found.name} lacks image {image}. Add it with precompute, or give its file.")
        else:
            unseen[kind] = found
    if unseen:
        if look is None:
            raise LookonceError(f"{path} is not in the store. Pass look=lookonce.precompute.look_at to look at it.")
        columns |= look(path, question, source, unseen, {"captions": captioner, "objects": detector}, device)

    captions = columns.get("captions")
    objects = flatten_objects(asked.select("image_id", objects=columns["objects"])) if "objects" in columns else None
    features = with_vectors(Features(captions, objects), source, sets, asked["question"], embed)
    answered = _answer(opened, asked, features, candidates, device, precision)
    return answered.select(pl.col("^(answer|prompt|candidates)$")).row(0, named=True)


def _cached_file(store: Store, path: Path) -> int | None:
    """By its bytes, or by its name if the store has only imported features for that name."""
    same_name = (pl.col("digest") == NO_DIGEST) & (pl.col("image_id") == id_of_name(path.name))
    same_bytes = pl.col("digest") == pl.lit(digest_of(path.read_bytes()), pl.UInt64)
    return next(iter(store.images.read(["image_id", "digest"]).filter(same_bytes | same_name)["image_id"]), None)


def _cached_column(store: Store, found: FeatureSet, image_id: int, question: str) -> pl.Series:
    if found.keyed_by == "question":
        return pl.Series([store.question_captions(found, image_id).get(question)], dtype=pl.String).drop_nulls()
    return store.per_image(found, pl.Series([image_id]))["caption" if found.kind == "captions" else "objects"]


def _open_features(run: Run, store: StrPath | None, use: Sequence[str]) -> tuple[Store, Sets]:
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


def _answer(
    run: Run,
    questions: pl.DataFrame,
    features: Features,
    candidates: int,
    device: str | None,
    precision: Precision | None,
) -> pl.DataFrame:
    import_torch()
    prompts = build_prompts(questions, features, settle_options(run.prompts, features), _tokenizer(run))
    return answer_prompts(load_decoder(run, device, precision, len(prompts) > 1), prompts, candidates)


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
