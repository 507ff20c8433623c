"""A report's plots, as SVG."""

import io
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate

import numpy as np

from lookonce.evaluate.report_parts import Spread

_STYLE: Any = {
    "text.parse_math": False,  # labels hold users' text
    "svg.fonttype": "none",
    "svg.hashsalt": "lookonce",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_WIDTH = 9


def _plot[**Arguments](draw: Callable[Concatenate[Any, Arguments], None]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def render(*arguments: Arguments.args, **options: Arguments.kwargs) -> bytes:
        from matplotlib import figure, rc_context  # slow to import

        with rc_context(_STYLE):
            page, content = figure.Figure((_WIDTH, 4.5), layout="constrained"), io.BytesIO()
            draw(page.subplots(), *arguments, **options)
            page.savefig(content, format="svg", metadata={"Date": None})
        return content.getvalue()

    return render


def _one_row_each(axes: Any, names: Sequence[str], label: str) -> None:
    axes.figure.set_figheight(1.1 + 0.34 * len(names))
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=label, ylim=(len(names) - 0.4, -0.6))


@_plot
def accuracies(axes: Any, names: Sequence[str], seeds: Sequence[Sequence[float]]) -> None:
    for row, values in enumerate(seeds):
        axes.plot(values, [row] * len(values), "o", color="C0", alpha=0.45)
        axes.plot(np.mean(values), row, "|", color="black", markersize=14, markeredgewidth=2)
    axes.grid(axis="y", alpha=0.25)
    _one_row_each(axes, names, "Accuracy of each seed, and their mean")


@_plot
def against_k(axes: Any, lines: dict[str, dict[int, Spread]]) -> None:
    for name, points in lines.items():
        counts = sorted(points)
        means, deviations = [points[k].mean for k in counts], [points[k].deviation or 0 for k in counts]
        axes.errorbar(counts, means, deviations, marker="o", capsize=3, label=name)
    axes.set(xlabel="Objects kept (k)", ylabel="Accuracy", xticks=sorted({k for line in lines.values() for k in line}))
    axes.figure.legend(loc="outside right upper")


@_plot
def lengths(axes: Any, names: Sequence[str], tokens: Sequence[np.ndarray], budgets: Sequence[int]) -> None:
    rows = range(len(names))
    # Evenly spaced quantiles have the same shape as the whole, and bound the time that smoothing takes.
    thinned = [np.quantile(each, np.linspace(0, 1, 1000)) for each in tokens]
    axes.violinplot(thinned, rows, orientation="horizontal", widths=0.9, quantiles=[[0.25, 0.5, 0.75]] * len(names))
    for row, each, budget in zip(rows, tokens, budgets, strict=True):
        if each.max() > budget:
            axes.vlines(budget, row - 0.5, row + 0.5, color="C3")
    _one_row_each(axes, names, "Tokens before the cut, with quartiles. A red line marks a budget that cuts.")


@_plot
def score_counts(axes: Any, names: Sequence[str], counts: dict[str, list[float]]) -> None:
    from matplotlib import colormaps

    start = np.zeros(len(names))
    for shade, (score, widths) in zip(np.linspace(0.15, 0.9, len(counts)), counts.items(), strict=True):
        axes.barh(range(len(names)), widths, left=start, color=colormaps["Blues"](shade), label=score)
        start += widths
    _one_row_each(axes, names, "Questions")
    axes.figure.legend(loc="outside right upper", title="Score")
