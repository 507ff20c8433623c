"""The whole job on a few photos, through the same commands that a user would type."""

import json
import shlex
import shutil
import sys
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

_SAMPLE = Path(__file__).with_name("demo_questions.json")


def demo(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="Where to keep the demo's files.")] = Path("lookonce-demo"),
) -> None:
    """Run the whole job on a few sample photos, with small models (a 1 GB download).

    Example: lookonce demo
    """
    app = context.find_root().command

    def run(*arguments: object) -> None:
        words = [str(argument) for argument in arguments]
        print(f"\n$ lookonce {shlex.join(words)}", flush=True)
        if failure := app.main(words, "lookonce", standalone_mode=False):
            raise typer.Exit(failure)
        sys.stdout.flush()

    sample = json.loads(_SAMPLE.read_text())
    _write_sample(folder, sample)
    store, trained, predictions = folder / "store", folder / "run", folder / "predictions.json"
    train, test = ([folder / f"{split}_{part}.json" for part in ("questions", "annotations")] for split in sample)

    questions = ["--questions", train[0], "--questions", test[0]]
    detector = ["--detector", "facebook/detr-resnet-50"]
    run("precompute", store, "--images", folder / "photos", *questions, *detector, "--vectors", "train")
    run("status", store)
    run("show", store, "coffee.png", "--rank", "area")
    recipe = ["--model", "google/flan-t5-small", "--epochs", 3, "--batch-size", 8, "--lr", "2e-4", "--holdout", 0]
    run("train", store, "--questions", train[0], "--annotations", train[1], "--out", trained, *recipe)
    run("prompts", store, "--questions", test[0], "--run", trained)
    run("predict", trained, "--questions", test[0], "--out", predictions, "--overwrite")
    run("score", predictions, "--annotations", test[1])
    print("This score means nothing: the questions are few, and they are about the photos that the model trained on.")
    run("ask", trained, folder / "photos" / "chelsea.png", "What kind of pet is this?")

    print("\nAnswers to questions that it did not train on:")
    for (photo, question, _), predicted in zip(sample["test"], json.loads(predictions.read_text()), strict=True):
        print(f"  {photo:<14} {question:<45} {predicted['answer']}")


def _write_sample(folder: Path, sample: dict[str, list[list[str]]]) -> None:
    """The photos ship with scikit-image, and are in the public domain or CC0."""
    from lookonce.store.disk import write_json
    from lookonce.store.errors import LookonceError
    from lookonce.store.locking import is_vacant

    marker = folder / ".lookonce-demo"
    if not (is_vacant(folder) or marker.exists()):
        raise LookonceError(f"{folder} already holds other files. Give the demo a new or empty folder.")
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    marker.touch()
    for photo in {photo for rows in sample.values() for photo, _, _ in rows}:
        shutil.copyfile(str(files("skimage") / "data" / photo), folder / "photos" / photo)
    for split, rows in sample.items():
        numbered = [(f"{split}-{number}", *row) for number, row in enumerate(rows, 1)]
        asked = [{"question_id": key, "image_id": photo, "question": text} for key, photo, text, _ in numbered]
        answered = [{"question_id": key, "answers": [answer]} for key, _, _, answer in numbered]
        write_json(folder / f"{split}_questions.json", {"questions": asked})
        write_json(folder / f"{split}_annotations.json", {"annotations": answered})
