"""`report`: a sweep's tables and plots."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lookonce.evaluate import report_tables as tables
from lookonce.evaluate.grids import label_text
from lookonce.evaluate.report_formats import WRITERS
from lookonce.evaluate.report_parts import Report, Spread
from lookonce.evaluate.sweep_folder import Description
from lookonce.evaluate.sweep_results import Results, read_results
from lookonce.evaluate.thesis_figures import OKVQA_SIZES, has_thesis_features, published
from lookonce.store.disk import StrPath, atomically, require_free
from lookonce.store.errors import require_choice
from lookonce.store.feature_sets import origin_text
from lookonce.train.runs import Run


def report(sweep: StrPath, out: StrPath, *, thesis_features: bool = False, overwrite: bool = False) -> dict[str, Any]:
    """Writes the finished runs of a sweep's folder as .html, .md, .csv or .tex, and returns each setting's accuracy.

    `thesis_features` says that imported or local features are the thesis's own, so that its scores stand beside ours.
    """
    folder, out = Path(sweep), Path(out)
    require_choice("The extension of --out", out.suffix.lower(), WRITERS)
    require_free("--out", out, overwrite)
    description = Description.read(folder)
    every = read_results(folder, description)
    parts = (
        [*tables.multi_image(every)]
        if every[0].is_multi
        else [
            *tables.accuracy(every, [_published(each, thesis_features) for each in every]),
            *tables.against_k(every),
            *tables.by_category(every),
            *tables.score_counts(every),
            *tables.prompt_lengths(every),
            *tables.mixed_shares(every),
        ]
    )
    whole = Report(
        description.title,
        _facts(description, every),
        parts,
        [tables.sample(each) for each in every if each.entry.options.get("blind") != "question"],
    )
    with atomically(out) as partial:
        partial.write_text(WRITERS[out.suffix.lower()](whole), encoding="utf-8", newline="")
    settings = [{"setting": each.name, "seeds": each.seeds, **each.accuracy()._asdict()} for each in every]
    for setting, each in zip(settings, every, strict=True):
        setting |= {"image_accuracy": each.figure("image_accuracy").mean} if each.is_multi else {}
    return {"out": str(out), "settings": settings}


def _published(results: Results, vouched: bool) -> Spread | None:
    sizes = tuple(len(results.read_prompts(split, "question_id")) for split in ("train", "test"))
    is_same = sizes == OKVQA_SIZES and (vouched or has_thesis_features(results.entry.features))
    return published(results.entry.options) if is_same else None


def _facts(sweep: Description, every: Sequence[Results]) -> list[tuple[str, str]]:
    """A score stands with its data, features, model, seeds and scorer."""
    first, runs = every[0], [run for each in every for run in each.facts]
    trained = first.read_prompts("train", "question_id", "image_id")
    shared = {
        name: value
        for name, value in first.entry.options.items()
        if (value or name in ("captions", "dropout", "holdout"))
        and all(each.entry.options.get(name) == value for each in every)
    }
    sets = {found["name"]: (kind, found) for each in every for kind, found in each.entry.features.items()}
    rates = {run.settings.lr for each in every if (run := Run.find(each.runs[0]))}
    facts = [
        ("Training questions", f"{len(trained):,} from {sweep.questions}"),
        ("Scored questions", f"{len(first.questions):,} from {sweep.test_questions or 'the held-out part of those'}"),
        *((kind.capitalize(), f"{name}: {origin_text(found['provenance'])}") for name, (kind, found) in sets.items()),
        ("Shared options", label_text(shared)),
        ("Learning rate", " and ".join(f"{rate:g}" for rate in sorted(filter(None, rates)))),
        ("Seeds", ", ".join(map(str, sweep.seeds))),
        ("Precision", " and ".join(sorted({run["precision"] for run in runs}))),
        ("Scorer", runs[0]["scorer"]),
    ]
    if missing := len(sweep.entries) * len(sweep.seeds) - len(runs):
        facts.append(("Unfinished", f"{missing:,} runs have failed or not ended, and are left out"))
    if sweep.test_questions and len(seen := first.questions.join(trained, on=trained.columns)):
        facts.append(("Warning", f"{len(seen):,} of the scored questions are also training questions"))
    return facts
