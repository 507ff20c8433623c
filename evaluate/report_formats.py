"""Writing a report as HTML, Markdown, CSV or LaTeX. In each, users' text stays text."""

import base64
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lookonce.evaluate.report_parts import Cell, Difference, Report, Spread, Table, cell_text
from lookonce.store.csv_files import csv_text

_LATEX = {
    **{mark: f"\\{mark}" for mark in "#$%&_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # after a line break they would be read as its arguments
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
_LATEX_OPENING = r"""\documentclass{article}
\usepackage[margin=2cm,landscape]{geometry}
\usepackage{booktabs,longtable}
\begin{document}"""
_LATEX_TEXT_WIDTH = 230  # millimetres


def _is_bold(cell: Cell) -> bool:
    return isinstance(cell, Difference) and cell.is_clear


def _one_line(cell: Cell) -> str:
    return " ".join("".join(mark if mark.isprintable() else " " for mark in cell_text(cell)).split())


def _printed_tables(report: Report) -> list[Table]:
    """Only a page can fold samples away, so other formats have the baseline's alone."""
    facts = Table("Method", "", ["Part", "Value"], [list(fact) for fact in report.facts])
    return [*report.tables, facts, *report.samples[:1]]


def as_html(report: Report) -> str:
    from jinja2 import Environment

    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"text": cell_text, "base64": lambda content: base64.b64encode(content).decode()}
    environment.tests["bold"] = _is_bold
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(report=report)


def as_markdown(report: Report) -> str:
    def text(cell: Cell) -> str:
        plain = re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", _one_line(cell)) if isinstance(cell, str) else cell_text(cell)
        return f"**{plain}**" if _is_bold(cell) else plain

    def line(cells: Iterable[Cell]) -> str:
        return f"| {' | '.join(map(text, cells))} |"

    blocks = [f"# {text(report.title)}"]
    for table in _printed_tables(report):
        lines = [line(table.columns), line(["---"] * len(table.columns)), *map(line, table.rows)]
        blocks += [f"## {text(table.title)}", text(table.note), "\n".join(lines)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_csv(report: Report) -> str:
    """One line for each cell, with its numbers apart."""

    def fields(cell: Cell) -> list[object]:
        match cell:
            case Spread(mean, deviation):
                return [mean, deviation, None, None]
            case Difference(value, low, high):
                return [value, None, low, high]
        return [cell, None, None, None]

    rows = (
        [
            round(value, 4) if isinstance(value, float) else value
            for value in (table.title, number, label, column, *fields(cell))
        ]
        for table in _printed_tables(report)
        for number, (label, *cells) in enumerate(table.rows, 1)
        for column, cell in zip(table.columns[1:], cells, strict=True)
    )
    return csv_text(["table", "row", "label", "column", "value", "deviation", "low", "high"], rows)


def as_latex(report: Report) -> str:
    def text(cell: Cell) -> str:
        plain = _one_line(cell).translate(str.maketrans(_LATEX))
        return rf"\textbf{{{plain}}}" if _is_bold(cell) else plain

    def line(cells: Iterable[Cell]) -> str:
        return " & ".join(map(text, cells)) + r" \\"

    def lines(table: Table) -> Iterator[str]:
        # Columns share the page by the length of their text, which wraps.
        needs = [
            min(max(12, *(len(cell_text(cell)) for cell in column)), 60) for column in zip(*table.rows, strict=True)
        ]
        room = _LATEX_TEXT_WIDTH - 4.3 * len(needs)
        widths = "".join(f"p{{{min(room / sum(needs), 2) * need:.0f}mm}}" for need in needs)
        yield from [rf"\section*{{{text(table.title)}}}", text(table.note), rf"\begin{{longtable}}{{{widths}}}"]
        yield from [r"\toprule", line(table.columns), r"\midrule\endhead", *map(line, table.rows)]
        yield from [r"\bottomrule", r"\end{longtable}"]

    body = (each for table in _printed_tables(report) for each in lines(table))
    return "\n".join([_LATEX_OPENING, rf"{{\LARGE {text(report.title)}}}\small", *body, r"\end{document}", ""])


WRITERS: dict[str, Callable[[Report], str]] = {".html": as_html, ".md": as_markdown, ".csv": as_csv, ".tex": as_latex}
