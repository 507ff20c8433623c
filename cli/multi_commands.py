"""Commands for questions that come with several images."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lookonce.cli import options, printing
from lookonce.cli.options import option, switch

Set = Annotated[Path, option("SET", "A multi-image set, as multi build writes.", "--set")]


def build(
    store: options.Store,
    questions: options.Questions,
    out: Annotated[Path, option("SET", "The JSON Lines file to write.")],
    annotations: options.TrainAnnotations = None,
    distractors: Annotated[
        Any,
        typer.Option(parser=str, metavar="random|hard|foreign|classes", help="Default: random; foreign with --pool."),
    ] = None,
    size: Annotated[int, option("N", "Images for each question. Default: 4.")] = 4,
    true_images: Annotated[int, option("N", "The most that are true. Default: 1.")] = 1,
    pool: Annotated[Path | None, option("DIR", "A folder of other images, already in the store.")] = None,
    split: Annotated[Any, typer.Option(parser=str, metavar="train|test", help="Which part of the pool to use.")] = None,
    seed: Annotated[int, option("N", "Default: 0.")] = 0,
    encoder: options.Encoder = None,
    use: options.Use = None,
    overwrite: options.Overwrite = False,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Give each question its true image and some distractors.

    Example: lookonce multi build store --questions train.csv --out train.jsonl --distractors hard
    """
    from lookonce.train import multi_build

    result = multi_build(
        store,
        questions,
        annotations,
        out,
        distractors=distractors,
        size=size,
        true_images=true_images,
        pool=pool,
        split=split,
        seed=seed,
        encoder=encoder,
        use=use or (),
        overwrite=overwrite,
        device=device,
    )
    line = f"Wrote {result['questions']:,} questions over {result['images']:,} images to {out}."
    printing.emit(result, as_json, lambda _: [line])


def train(
    store: options.Store,
    image_set: Set,
    out: options.RunOut,
    method: Annotated[str | None, option("attention|text", "Default: text, unless the store has only grids.")] = None,
    model: Annotated[str | None, option("NAME", "text: the T5 reader. Default: google/flan-t5-base.")] = None,
    hints: options.Hints = None,
    no_captions: options.NoCaptions = False,
    encoder: options.Encoder = None,
    question_encoder: Annotated[
        str | None, option("bert|lstm|NAME", "attention: what reads the question. Default: bert.")
    ] = None,
    loss: Annotated[
        str | None, option("word|joint|annealed|embedding", "attention: the loss. Default: annealed.")
    ] = None,
    image_weight: Annotated[float | None, option("X", "attention: the image loss's weight. Default: 1.")] = None,
    regions: Annotated[bool, switch("--regions", "attention: read VinVL's regions beside the grids.")] = False,
    all_cells: Annotated[bool, switch("--all-cells", "attention: train on every cell, not a fresh quarter.")] = False,
    blind: Annotated[str | None, option("question|images", "Train a baseline that never sees this.")] = None,
    steps: options.Steps = None,
    epochs: Annotated[float | None, option("N", "Or for this many passes. Default: by the method.")] = None,
    batch_size: Annotated[int | None, option("N", "Questions in a step. Default: by the method.")] = None,
    lr: Annotated[float | None, option("X", "The attention model's or the reader's peak learning rate.")] = None,
    dropout: options.Dropout = None,
    holdout: options.Holdout = None,
    seed: options.Seed = None,
    use: options.Use = None,
    max_memory: options.MaxMemory = None,
    tracker: options.Tracker = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Train a model that picks the image, and answers.

    Example: lookonce multi train store --set train.jsonl --out run --method text
    """
    from lookonce.train import multi_train

    result = multi_train(
        store,
        image_set,
        out,
        method=method,
        use=use or (),
        device=device,
        max_memory=max_memory,
        trackers=tracker or (),
        model=model,
        hints=hints,
        captions=False if no_captions else None,
        encoder=encoder,
        question_encoder=question_encoder,
        loss=loss,
        image_weight=image_weight,
        regions=regions or None,
        all_cells=all_cells or None,
        blind=blind,
        steps=steps,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        dropout=dropout,
        holdout=holdout,
        seed=seed,
        precision=precision,
    )
    printing.emit(result, as_json, printing.trained)


def predict(
    run: options.Run,
    image_set: Set,
    out: Annotated[Path, option("FILE", "Where to write each question's image and answer.")],
    overwrite: options.Overwrite = False,
    store: options.OtherStore = None,
    use: options.Use = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Pick each question's image, and answer it.

    Example: lookonce multi predict run --set test.jsonl --out predictions.json
    """
    from lookonce.train import multi_predict

    answers = multi_predict(
        run, image_set, out, store=store, use=use or (), overwrite=overwrite, device=device, precision=precision
    )
    printing.emit({"out": str(out), "questions": len(answers)}, as_json, printing.predicted)


def score(
    predictions: Annotated[Path, typer.Argument(help="As multi predict writes.")],
    image_set: Set,
    as_json: options.Json = False,
) -> None:
    """Score the images, the answers, and both together.

    Example: lookonce multi score predictions.json --set test.jsonl
    """
    from lookonce.evaluate import multi_score

    printing.emit(multi_score(predictions, image_set), as_json, printing.multi_scores)


def sweep(
    store: options.Store,
    grid: Annotated[Path, typer.Argument(help="A TOML file of multi train's options.")],
    image_set: Set,
    test_set: Annotated[Path, option("SET", "The set to score. It shares no image with --set.")],
    out: options.SweepOut,
    model: options.GridModel = None,
    steps: options.GridSteps = None,
    epochs: options.GridEpochs = None,
    seed: options.GridSeeds = None,
    use: options.Use = None,
    keep_models: options.KeepModels = False,
    max_memory: options.MaxMemory = None,
    device: options.Devices = None,
    precision: options.Precision = None,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Train and score each setting of a grid, and two blind baselines.

    Example: lookonce multi sweep store losses.toml --set train.jsonl --test-set test.jsonl --out sweep
    """
    from lookonce.evaluate import multi_sweep

    result = multi_sweep(
        store,
        grid,
        image_set,
        test_set,
        out,
        seeds=seed or (),
        use=use or (),
        keep_models=keep_models,
        max_memory=max_memory,
        devices=device or (),
        ray=ray,
        model=model,
        steps=steps,
        epochs=epochs,
        precision=precision,
    )
    printing.emit(result, as_json, printing.swept)
    raise typer.Exit(1 if result["failed"] else 0)
