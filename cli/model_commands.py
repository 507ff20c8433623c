"""Commands that build prompts, train a reader, and get and score its answers."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from lookonce.cli import options, printing
from lookonce.cli.options import option, switch


def _prompt_options(
    rank: Any, top_k: str | None, format: str | None, max_tokens: int | None, no_captions: bool
) -> dict[str, Any]:
    top = options.top_k_value(top_k)
    return {
        "rank": rank,
        "top_k": top,
        "format": format,
        "max_tokens": max_tokens,
        "captions": False if no_captions else None,
    }


def prompts(
    store: options.Store,
    questions: options.Questions,
    annotations: Annotated[Path | None, option("FILE", "Their answers, to see the hints that train gives.")] = None,
    run: Annotated[Path | None, option("RUN", "Build the prompts as this run does, with its hints.")] = None,
    preset: options.Preset = None,
    model: options.Model = None,
    rank: options.Rank = None,
    top_k: options.TopK = None,
    format: options.Format = None,
    max_tokens: options.MaxTokens = None,
    no_captions: options.NoCaptions = False,
    hints: options.Hints = None,
    encoder: options.Encoder = None,
    holdout: options.Holdout = None,
    use: options.Use = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Print exactly what the model reads for each question.

    Example: lookonce prompts store --questions questions.json --rank similarity --top-k 10
    """
    from lookonce.train import prompts

    chosen = _prompt_options(rank, top_k, format, max_tokens, no_captions)
    chosen |= {"model": model, "hints": hints, "encoder": encoder, "holdout": holdout, "device": device}
    for row in prompts(store, questions, annotations=annotations, run=run, preset=preset, use=use or (), **chosen):
        print(json.dumps(row) if as_json else printing.printable(f"{row['question_id']}  {row['prompt']}"))


def train(
    store: options.Store,
    questions: options.Questions,
    out: options.RunOut,
    annotations: options.TrainAnnotations = None,
    preset: options.Preset = None,
    model: options.Model = None,
    steps: options.Steps = None,
    epochs: Annotated[float | None, option("N", "Or for this many passes. Default: 1.5.")] = None,
    batch_size: Annotated[int | None, option("N", "Questions in a step, over all devices. Default: 24.")] = None,
    lr: Annotated[float | None, option("X", "The peak learning rate. Default: 5e-4, or 1e-3 for small models.")] = None,
    schedule: Annotated[str | None, option("linear|constant", "Default: linear warm-up and decay.")] = None,
    dropout: options.Dropout = None,
    answers: Annotated[
        str | None,
        option("all|sample|correct", "All answers by frequency (default), one drawn, or one fully correct one drawn."),
    ] = None,
    correct_share: Annotated[
        float | None, option("SHARE", "A fixed share of the weight for fully correct answers, in place of frequency.")
    ] = None,
    skip_disputed: Annotated[
        bool, switch("--skip-disputed", "Leave out questions with no fully correct answer.")
    ] = False,
    skip_uncovered: Annotated[bool, switch("--skip-uncovered", "Leave out questions that lack features.")] = False,
    holdout: options.Holdout = None,
    lora: Annotated[int | None, option("RANK", "Train LoRA adapters of this rank, not every weight.")] = None,
    seed: options.Seed = None,
    rank: options.Rank = None,
    top_k: options.TopK = None,
    format: options.Format = None,
    max_tokens: options.MaxTokens = None,
    no_captions: options.NoCaptions = False,
    hints: options.Hints = None,
    encoder: options.Encoder = None,
    use: options.Use = None,
    max_memory: options.MaxMemory = None,
    compile: Annotated[bool | None, typer.Option("--compile/--no-compile", help="Use torch.compile.")] = None,
    tracker: options.Tracker = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Fine-tune T5, or a BERT classifier, to answer questions from a store.

    Example: lookonce train store --questions questions.json --annotations annotations.json --out run
    """
    from lookonce.train import train

    result = train(
        store,
        questions,
        annotations,
        out,
        preset=preset,
        use=use or (),
        device=device,
        max_memory=max_memory,
        compile=compile,
        trackers=tracker or (),
        model=model,
        steps=steps,
        epochs=epochs,
        batch_size=batch_size,
        lr=lr,
        schedule=schedule,
        dropout=dropout,
        answers=answers,
        correct_share=correct_share,
        skip_disputed=skip_disputed,
        skip_uncovered=skip_uncovered,
        holdout=holdout,
        lora=lora,
        seed=seed,
        precision=precision,
        hints=hints,
        encoder=encoder,
        **_prompt_options(rank, top_k, format, max_tokens, no_captions),
    )
    printing.emit(result, as_json, printing.trained)


def predict(
    run: options.Run,
    questions: options.Questions,
    out: Annotated[Path, option("FILE", "A .json file in the dataset's submission format, or a .csv to read.")],
    overwrite: options.Overwrite = False,
    candidates: options.Candidates = None,
    store: options.OtherStore = None,
    use: options.Use = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Answer a file of questions.

    Example: lookonce predict run --questions test_questions.json --out predictions.json
    """
    from lookonce.train import predict

    answers = predict(
        run,
        questions,
        out,
        store=store,
        use=use or (),
        overwrite=overwrite,
        candidates=candidates,
        device=device,
        precision=precision,
    )
    printing.emit({"out": str(out), "questions": len(answers)}, as_json, printing.predicted)


def score(
    predictions: Annotated[Path, typer.Argument(help="In VQA's or A-OKVQA's submission format.")],
    annotations: options.Annotations,
    stem: Annotated[
        Path | None, option("FILE", "Stem outside predictions, as learned from OK-VQA's training annotations.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Score predictions by the dataset's official metric.

    Example: lookonce score predictions.json --annotations test_annotations.json
    """
    from lookonce.evaluate import score

    printing.emit(score(predictions, annotations, stem=stem), as_json, printing.scores)


def ask(
    run: options.Run,
    images: Annotated[
        list[str], typer.Argument(help="A cached image's id or name, or a file. Several for a multi run.")
    ],
    question: Annotated[str, typer.Argument(help="In quotes.")],
    caption: Annotated[str | None, option("TEXT", "Use this caption.")] = None,
    captioner: Annotated[str | None, option("X", "A model to stand in for imported captions.")] = None,
    detector: Annotated[str | None, option("X", "A model to stand in for imported objects.")] = None,
    candidates: options.Candidates = None,
    neighbours: Annotated[bool, switch("--neighbours", "Show the training questions behind the hints.")] = False,
    draw: Annotated[Path | None, option("FILE", "Save a picture of several images' weights.")] = None,
    overwrite: options.Overwrite = False,
    store: options.OtherStore = None,
    use: options.Use = None,
    device: options.Device = None,
    precision: options.Precision = None,
    as_json: options.Json = False,
) -> None:
    """Answer one question about a cached image or a new file, or about several.

    Example: lookonce ask run photo.jpg "What drink is this?"
    """
    from lookonce.precompute import embed_words, look_at
    from lookonce.train import ask

    result = ask(
        run,
        images,
        question,
        store=store,
        use=use or (),
        caption=caption,
        captioner=captioner,
        detector=detector,
        neighbours=neighbours,
        draw=draw,
        overwrite=overwrite,
        candidates=candidates,
        device=device,
        precision=precision,
        look=look_at,
        embed=embed_words,
    )
    printing.emit(result, as_json, printing.answered)
