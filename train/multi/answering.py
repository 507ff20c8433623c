"""`multi predict`: a finished run's choice of image, and its answer."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from lookonce.store.disk import StrPath, require_free, write_json
from lookonce.store.errors import LookonceError
from lookonce.store.hardware import Precision, choose_hardware, import_torch
from lookonce.store.messages import is_main_process, say
from lookonce.store.question_files import public_id
from lookonce.store.records import flatten_objects, region_arrays
from lookonce.store.set_files import images_of, read_set
from lookonce.train.answering import answer_prompts, load_decoder, open_features, run_prompts
from lookonce.train.features import read_features
from lookonce.train.looking import Columns
from lookonce.train.multi.sight import Sight, read_sight
from lookonce.train.runs import Run
from lookonce.train.sentences import SentenceEncoder, image_texts

if TYPE_CHECKING:
    from lookonce.train.multi.chooser import Verdict

READER, TRAINED_IMAGES = "reader", "images.json"


def multi_predict(
    run: StrPath,
    image_set: StrPath,
    out: StrPath | None = None,
    *,
    store: StrPath | None = None,
    use: Sequence[str] = (),
    overwrite: bool = False,
    device: str | None = None,
    precision: Precision | None = None,
) -> list[dict[str, Any]]:
    """Each `question_id` with the `image_id` that was chosen and the `answer`. `out` gets them as JSON."""
    if not (opened := Run.open(run)).multi:
        raise LookonceError(f"{run} reads one image. Use 'lookonce predict', or a run of 'lookonce multi train'.")
    if out is not None:
        require_free("--out", Path(out), overwrite)
    rows = read_set(image_set, labelled=False)
    source, sets = open_features(opened, store, use)
    sight = read_sight(source, sets, opened.multi.method, images := images_of(rows))
    if seen := set(json.loads((opened.folder / TRAINED_IMAGES).read_text())).intersection(images):
        say(f"{len(seen):,} images of {image_set} are also in the training set, so its score is not a test's.")
    verdicts = _judge(opened, sight, rows, device, precision)
    chosen, answers = chosen_images(rows, [each.weights for each in verdicts]), [each.answer for each in verdicts]
    if reader := reader_of(opened):
        asked, sets = about(rows, chosen), open_features(reader, source.path, use)[1]
        prompts = run_prompts(reader, source, asked, read_features(source, sets, asked), device)
        answers = answer_prompts(load_decoder(reader, device, precision), prompts, reader.candidates)[
            "answer"
        ].to_list()
    predicted = [
        {"question_id": public_id(key), "image_id": image_id, "answer": answer}
        for key, image_id, answer in zip(rows["question_id"], chosen, answers, strict=True)
    ]
    if out is not None and is_main_process():
        write_json(Path(out), predicted, indent=None)
    return predicted


def weigh(
    run: Run, question: str, seen: Sequence[Columns], device: str | None, precision: Precision | None
) -> "Verdict":
    """For one question, about images that need not be in the store."""

    def sight(slot: int) -> Any:
        if run.multi and run.multi.method == "attention":
            return {kind: region_arrays(column)[0].copy() for kind, column in seen[slot].items()}
        ids, objects = pl.Series("image_id", [slot]), seen[slot].get("objects")
        flat = None if objects is None else flatten_objects(ids.to_frame().with_columns(objects=objects))
        return image_texts(ids, seen[slot].get("captions"), flat)[0]

    lists: dict[str, Any] = {"image_ids": [list(range(len(seen)))], "true_image_ids": [[]], "answers": [[]]}
    return _judge(run, sight, pl.DataFrame({"question_id": ["1"], "question": [question]} | lists), device, precision)[
        0
    ]


def reader_of(run: Run) -> Run | None:
    """The run that answers from a prompt. The attention model has none, nor has a chooser that is only a baseline."""
    if not run.multi:
        return run
    return Run.open(run.folder / READER) if run.multi.method == "text" and run.multi.blind != "question" else None


def about(rows: pl.DataFrame, image_ids: pl.Series) -> pl.DataFrame:
    """A set's questions as ordinary ones, each about one image."""
    return rows.select("question_id", "question", "answers", image_id=image_ids, image=image_ids.cast(pl.String))


def chosen_images(rows: pl.DataFrame, weights: Sequence[list[float]]) -> pl.Series:
    return rows["image_ids"].list.get(pl.Series([each.index(max(each)) for each in weights]))


def _judge(
    run: Run, sight: Sight, rows: pl.DataFrame, device: str | None, precision: Precision | None
) -> list["Verdict"]:
    assert run.multi
    hardware = choose_hardware(import_torch(), device, precision)
    chooser: Any
    if run.multi.method == "attention":
        from lookonce.train.multi.attention import AttentionModel

        chooser = AttentionModel.open(run, hardware, sight)
    else:
        from lookonce.train.multi.text_chooser import TextChooser

        source = SentenceEncoder.source_of(str(run.model_folder))
        chooser = TextChooser.open(source, run.model_folder, hardware, sight, run.multi.blind == "question")
    return chooser.eval().judge(chooser.groups(rows), show_progress=len(rows) > 1)
