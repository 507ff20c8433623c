"""The tables of a report. Each function gives none where the sweep has nothing for it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from lookonce.evaluate import plots
from lookonce.evaluate.comparing import RESAMPLES, differences
from lookonce.evaluate.grids import label_text
from lookonce.evaluate.report_parts import Cell, Spread, Table
from lookonce.evaluate.sweep_folder import PREDICTIONS
from lookonce.evaluate.sweep_results import Results
from lookonce.store.prediction_files import read_predictions

_SAMPLE_SIZE = 10  # of right answers, and of wrong ones
_MOST_CATEGORIES = 20


def _differences(every: Sequence[Results], among: np.ndarray | slice = slice(None)) -> list[Cell]:
    images = every[0].questions["image_id"].to_numpy()[among]
    return ["baseline", *differences([each.scores[:, among] for each in every], images)]


def accuracy(every: Sequence[Results], thesis: Sequence[Spread | None]) -> Iterator[Table]:
    names, seeds = [each.name for each in every], [(100 * each.scores.mean(1)).tolist() for each in every]
    columns: dict[str, Sequence[Cell]] = {
        "Setting": names,
        "Accuracy": [each.accuracy() for each in every],
        "Difference [95% interval]": _differences(every),
        "Each seed": [" / ".join(f"{value:.2f}" for value in values) for values in seeds],
    }
    if "multiple_choice" in every[0].facts[0]:
        columns["Multiple choice"] = [each.figure("multiple_choice") for each in every]
    if any(thesis):
        columns["The thesis"] = thesis
    note = (
        f"Mean ± standard deviation over seeds. Each interval is from {RESAMPLES:,} paired redraws of the images and "
        "of the seeds. One that excludes zero is in bold; about 1 in 20 will by chance, and more with few seeds."
    )
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    yield Table("Accuracy", note, list(columns), rows, partial(plots.accuracies, names, seeds))


def multi_image(every: Sequence[Results]) -> Iterator[Table]:
    keys, images = every[0].questions["question_id"], every[0].questions["image_id"].to_numpy()
    picks = [np.array([[run["per_question_image"][key] for key in keys] for run in each.facts]) for each in every]
    image_gaps: list[Cell] = ["baseline", *differences(picks, images)]
    rows: list[list[Cell]] = []
    for each, image_gap, word_gap in zip(every, image_gaps, _differences(every), strict=True):
        image, word, both = (each.figure(f"{name}_accuracy") for name in ("image", "word", "both"))
        cells: dict[str | None, list[Cell]] = {
            "question": ["A chooser that never sees the question", image, None, None, image_gap, None],
            "images": ["An answerer that never sees the images", None, word, None, None, word_gap],
            None: [each.name, image, word, both, image_gap, word_gap],
        }
        rows.append(cells[each.entry.options.get("blind")])
    rows.append(["Chance", every[0].facts[0]["chance"], None, None, None, None])
    columns = ["Setting", "Image", "Word", "Both", "Image difference [95%]", "Word difference [95%]"]
    note = (
        "Accuracy, as mean ± standard deviation over seeds. The blind rows are the first setting with that input taken "
        "away. A blind chooser well above chance means that the distractors can be told apart without the question."
    )
    yield Table("Image and word accuracy", note, columns, rows)


def against_k(every: Sequence[Results]) -> Iterator[Table]:
    lines: dict[str, dict[int, Spread]] = defaultdict(dict)
    for each in every:
        if isinstance(top_k := each.entry.label.get("top_k"), int):
            others = {name: value for name, value in each.entry.label.items() if name != "top_k"}
            lines[label_text(others)][top_k] = each.accuracy()
    if counts := sorted({k for points in lines.values() for k in points}):
        rows: list[list[Cell]] = [[name, *map(points.get, counts)] for name, points in lines.items()]
        columns = ["Setting", *(f"k = {k}" for k in counts)]
        yield Table("Accuracy against k", "Mean ± standard deviation.", columns, rows, partial(plots.against_k, lines))


def by_category(every: Sequence[Results]) -> Iterator[Table]:
    categories = every[0].questions["category"]
    counts = categories.drop_nulls().value_counts().sort("count", "category", descending=[True, False])
    masks = {
        f"{name} ({count:,})": categories.eq_missing(name).to_numpy()
        for name, count in counts[:_MOST_CATEGORIES].rows()
    }
    if len(masks) < 2:
        return
    columns = ["Setting", *masks]
    rows: list[list[Cell]] = [[each.name, *map(each.accuracy, masks.values())] for each in every]
    yield Table("Accuracy by category", "With each category's number of questions.", columns, rows)
    if len(every) > 1:
        cells = zip([each.name for each in every], *(_differences(every, mask) for mask in masks.values()), strict=True)
        note = f"From the baseline ({every[0].name}), with 95% intervals."
        yield Table("Differences by category", note, columns, [list(row) for row in cells][1:])


def score_counts(every: Sequence[Results]) -> Iterator[Table]:
    rounded = [each.scores.round(2) for each in every]
    values = np.unique(np.concatenate([np.unique(scores) for scores in rounded]))
    counts = {f"{value:g}": [float((scores == value).sum(1).mean()) for scores in rounded] for value in values}
    names = [each.name for each in every]
    rows: list[list[Cell]] = [list(row) for row in zip(names, *counts.values(), strict=True)]
    note = "How many questions earned each score, as a mean over seeds."
    columns = ["Setting", *(f"Score {value}" for value in counts)]
    yield Table("Wrong, partly right and right", note, columns, rows, partial(plots.score_counts, names, counts))


def prompt_lengths(every: Sequence[Results]) -> Iterator[Table]:
    distinct = [each for place, each in enumerate(every) if each.prompts not in [one.prompts for one in every[:place]]]
    tokens = [each.read_prompts("train", "whole_length").to_series().to_numpy() for each in distinct]
    names, budgets = [each.name for each in distinct], [each.entry.options["max_tokens"] for each in distinct]
    rows: list[list[Cell]] = [
        [
            name,
            Spread.of(lengths.tolist()),
            *np.percentile(lengths, [0, 25, 50, 75, 100], method="nearest").tolist(),
            budget,
            float(100 * (lengths > budget).mean()),
        ]
        for name, lengths, budget in zip(names, tokens, budgets, strict=True)
    ]
    note = "Tokens in the training prompts before the cut. A setting that has an earlier one's prompts is left out."
    columns = ["Setting", "Mean", "Least", "25%", "50%", "75%", "Most", "Budget", "Cut (%)"]
    yield Table("Prompt length", note, columns, rows, partial(plots.lengths, names, tokens, budgets))


def mixed_shares(every: Sequence[Results]) -> Iterator[Table]:
    rows: list[list[Cell]] = []
    for each in every:
        if each.entry.options["rank"] == "mixed":
            flags = (each.read_prompts(split, "has_attributes").to_series().to_numpy() for split in ("train", "test"))
            rows.append([each.name, *(float(100 * part.mean()) for has in flags for part in (~has, has))])
    if rows:
        columns = [f"{split}: {kind}" for split in ("Train", "Test") for kind in ("classes alone", "with attributes")]
        yield Table("The mixed ranking's choices", "Per cent of the questions.", ["Setting", *columns], rows)


def sample(results: Results) -> Table:
    """Questions are shuffled in the same way for every setting, so their samples overlap."""
    predicted = read_predictions(results.runs[0] / PREDICTIONS)
    scored = results.questions.with_columns(score=results.scores[0]).sample(fraction=1, shuffle=True, seed=0)
    chosen = pl.concat(
        scored.filter(wanted).head(_SAMPLE_SIZE) for wanted in (pl.col("score") > 0, pl.col("score") == 0)
    )
    prompts = results.read_prompts("test", "question_id", "prompt", "answers")
    rows: list[list[Cell]] = [
        [
            "right" if row["score"] else "wrong",
            row["question_id"],
            row["prompt"],
            predicted[row["question_id"]].answer,
            row["score"],
            ", ".join(dict.fromkeys(row["answers"])),
        ]
        for row in chosen.join(prompts, on="question_id", maintain_order="left").iter_rows(named=True)
    ]
    columns = ["Verdict", "Question", "Prompt", "Answer", "Score", "People's answers"]
    return Table(f"Sample answers: {results.name}", f"Drawn at random, from seed {results.seeds[0]}.", columns, rows)
