"""Results on standard output, as JSON or for reading."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any


def emit(result: Any, as_json: bool, render: Callable[[Any], Iterable[str]]) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(result) if as_json else "\n".join(map(printable, render(result))))


def printable(line: str) -> str:
    """Control characters in users' text must not reach the terminal."""
    return line if line.isprintable() else "".join(mark if mark.isprintable() else " " for mark in line)


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    return ["  ".join(str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def precomputed(result: dict[str, Any]) -> Iterable[str]:
    yield (
        f"Images: {result['computed']:,} computed, {result['cached']:,} cached, {len(result['failed']):,} failed. "
        f"Added {result['new_questions']:,} questions and {result['new_words']:,} word vectors."
    )
    yield from _failures(result)


def _failures(result: dict[str, Any]) -> Iterable[str]:
    return (f"Failed: {failure['image']}: {failure['reason']}" for failure in result["failed"])


def downloaded(result: dict[str, Any]) -> Iterable[str]:
    yield from result["files"]
    yield f"Images: {result['downloaded']:,} fetched, {result['cached']:,} cached, {len(result['failed']):,} failed."
    yield from _failures(result)


def verified(result: dict[str, Any]) -> Iterable[str]:
    yield f"Checked {result['shards']:,} shards: {len(result['damaged']) or 'none'} damaged."
    yield from (f"{'Set aside' if result['repaired'] else 'Damaged'}: {name}" for name in result["damaged"])
    if result["repaired"]:
        again = " Repeat precompute or import to make the lost rows again." if result["damaged"] else ""
        yield f"Rebuilt the index.{again}"
    elif result["index_problem"]:
        yield f"The index is not sound: {result['index_problem']}. Mend this with --repair."
    else:
        yield "The index matches them."


def found_images(result: list[dict[str, Any]]) -> Iterable[str]:
    rows = [(f"{row['score']:.3f}", row["name"] or row["image_id"], row["caption"] or "") for row in result]
    return table([("Score", "Image", "Caption"), *rows]) if rows else ["No image passes the filters."]


def feature_sets(result: dict[str, Any]) -> Iterable[str]:
    rows = [
        (found["name"], found["kind"], f"{found['rows']:,} {found['keyed_by']}s", found["made_by"])
        for found in result["sets"]
    ]
    return table([("Set", "Kind", "Covers", "Made by"), *rows]) if rows else ["There are no feature sets yet."]


def store_status(result: dict[str, Any]) -> Iterable[str]:
    yield f"{result['images']:,} images and {result['questions']:,} questions, in {result['bytes'] / 1e6:,.1f} MB."
    if result["questions_without_image"]:
        yield f"{result['questions_without_image']:,} questions are about images that the store lacks."
    if not result["index_is_current"]:
        yield "The LanceDB index is behind the shards. The next precompute or import brings it up to date."
    yield from feature_sets(result)


def image(result: dict[str, Any]) -> Iterable[str]:
    size = f", {result['width']} x {result['height']}" if result["width"] else ""
    yield f"Image {result['name'] or result['image_id']}{size}"
    if result["caption"] is not None:
        yield f"Caption: {result['caption']}"
    else:
        yield from (f"Caption for '{asked}': {text}" for asked, text in result.get("question_captions", {}).items())
    if not result["objects"]:
        yield "Objects have not been computed." if result["objects"] is None else "No objects were found."
        return
    rows = [
        (
            found["class"],
            _number(found["score"], 0 if result["rank"] == "area" else 3),
            _number(found["conf"], 3),
            " ".join(_number(corner, 0) for corner in found["rect"] or []),
            ", ".join(found["attributes"]),
        )
        for found in result["objects"]
    ]
    heading = ("Object", "Area" if result["rank"] == "area" else "Similarity", "Confidence", "Box", "Attributes")
    yield from table([row[:1] + row[2:] if result["rank"] == "confidence" else row for row in [heading, *rows]])


def _number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def trained(result: dict[str, Any]) -> Iterable[str]:
    held_out = result["holdout_accuracy"]
    yield (
        f"{result['run']}: {result['steps']:,} steps in {result['seconds']:,.0f} s, last loss {result['loss']:.3f}"
        + ("." if held_out is None else f", held-out accuracy {held_out:.2f}.")
    )


def predicted(result: dict[str, Any]) -> Iterable[str]:
    yield f"Wrote {result['questions']:,} answers to {result['out']}."


def multi_scores(result: dict[str, Any]) -> Iterable[str]:
    yield f"Image accuracy {result['image_accuracy']:.2f}, where chance is {result['chance']:.2f}."
    yield f"Word accuracy {result['word_accuracy']:.2f}, by the {result['scorer']}."
    yield f"Both together {result['both_accuracy']:.2f}, on {result['questions']:,} questions."


def swept(result: dict[str, Any]) -> Iterable[str]:
    yield f"Runs: {result['trained']:,} trained, {result['cached']:,} cached, {len(result['failed']):,} failed."
    yield from (f"Failed: {failure['run']}: {failure['reason']}" for failure in result["failed"])


def reported(result: dict[str, Any]) -> Iterable[str]:
    rows = [(row["setting"], f"{row['mean']:.2f}", _number(row["deviation"], 2)) for row in result["settings"]]
    heading: tuple[str, ...] = ("Setting", "Accuracy", "Deviation")
    if "image_accuracy" in result["settings"][0]:
        heading = ("Setting", "Word accuracy", "Image accuracy")
        rows = [(row["setting"], f"{row['mean']:.2f}", f"{row['image_accuracy']:.2f}") for row in result["settings"]]
    yield from table([heading, *rows])
    yield f"Wrote {result['out']}."


def answered(result: dict[str, Any]) -> Iterable[str]:
    yield result["answer"]
    if "image" in result:
        yield f"From {result['image']}. The images' weights: {', '.join(f'{each:.0%}' for each in result['weights'])}."
    yield from (f"  {each['chance']:6.1%}  {each['answer']}" for each in result.get("candidates", []))
    if neighbours := result.get("neighbours"):
        rows = [
            (f"{each['weight']:.1%}", each["image_id"], each["question"], ", ".join(dict.fromkeys(each["answers"])))
            for each in neighbours
        ]
        yield from ["", *table([("Vote", "Image", "Training question", "Its answers"), *rows])]


def scores(result: dict[str, Any]) -> Iterable[str]:
    yield f"Accuracy {result['accuracy']:.2f} on {result['questions']:,} questions, by the {result['scorer']}."
    if "multiple_choice" in result:
        yield f"Multiple choice: {result['multiple_choice']:.2f}."
    for by_type in (result["per_type"], result["per_answer_type"]):
        if len(by_type) > 1:
            yield from ["", *table([(name, f"{value:6.2f}") for name, value in by_type.items()])]
