"""Commands that compare many runs."""

from pathlib import Path
from typing import Annotated

import typer

from lookonce.cli import options, printing
from lookonce.cli.options import option, switch


def sweep(
    store: options.Store,
    grid: Annotated[str, typer.Argument(help="A TOML file, or answer-rules, formats, rankings or sizes.")],
    questions: options.Questions,
    out: options.SweepOut,
    annotations: options.TrainAnnotations = None,
    test_questions: Annotated[Path | None, option("FILE", "Default: a held-out fifth of --questions.")] = None,
    test_annotations: Annotated[Path | None, option("FILE", "Their answers, unless they have them.")] = None,
    model: options.GridModel = None,
    steps: options.GridSteps = None,
    epochs: options.GridEpochs = None,
    seed: options.GridSeeds = None,
    no_captions: options.NoCaptions = False,
    hints: Annotated[int | None, option("N", "Put this many hints in a prompt, in place of the grid's.")] = None,
    use: options.Use = None,
    keep_models: options.KeepModels = False,
    max_memory: options.MaxMemory = None,
    device: options.Devices = None,
    precision: options.Precision = None,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Train and score a run for each setting and seed of a grid.

    Example: lookonce sweep store rankings --questions train.csv --test-questions test.csv --out sweep --steps 500
    """
    from lookonce.evaluate import sweep

    result = sweep(
        store,
        grid,
        questions,
        annotations,
        out,
        test_questions=test_questions,
        test_annotations=test_annotations,
        seeds=seed or (),
        use=use or (),
        keep_models=keep_models,
        max_memory=max_memory,
        devices=device or (),
        ray=ray,
        model=model,
        steps=steps,
        epochs=epochs,
        captions=False if no_captions else None,
        hints=hints,
        precision=precision,
    )
    printing.emit(result, as_json, printing.swept)
    raise typer.Exit(1 if result["failed"] else 0)


def report(
    sweep: Annotated[Path, typer.Argument(help="The folder that sweep wrote.")],
    out: Annotated[Path, option("FILE", "An .html page with plots, or .md, .csv or .tex tables.")],
    thesis_features: Annotated[
        bool, switch("--thesis-features", "The imported features are OSCAR's and VinVL's: show the thesis's scores.")
    ] = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a sweep's tables and plots.

    Example: lookonce report sweep --out report.html
    """
    from lookonce.evaluate import report

    printing.emit(report(sweep, out, thesis_features=thesis_features, overwrite=overwrite), as_json, printing.reported)
