"""Writing a store's captions, objects and regions in formats that other programs read, and that `import` reads back."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from lookonce.store import records
from lookonce.store.disk import StrPath, atomically, require_free
from lookonce.store.errors import LookonceError, listing
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.image_ids import FIRST_NAME_ID, id_of_name
from lookonce.store.messages import progress
from lookonce.store.question_files import public_id
from lookonce.store.reading import Store
from lookonce.store.records import region_arrays


def export(
    store: StrPath, out: StrPath, *, use: Sequence[str] = (), regions: bool = True, overwrite: bool = False
) -> dict[str, Any]:
    """To a .parquet, .jsonl or .jsonl.gz file with a row for each image, or to a folder of OSCAR's TSV files.

    Captions that were written for questions go to a JSON Lines file of their own. Returns the `files` written.
    """
    opened, out = Store.open(store), Path(out)
    kinds: list[Kind] = ["captions", "objects", "regions"] if regions else ["captions", "objects"]
    sets = {kind: found for kind in kinds[:2] if (found := opened.choose(kind, use))}
    if regions and (found := opened.regions_of(sets.get("objects"), use)):
        sets["regions"] = found
    by_question = sets.pop("captions") if "captions" in sets and sets["captions"].keyed_by == "question" else None
    beside = out.with_name(f"{out.name.partition('.')[0]}.question_captions.jsonl")
    files = [out, beside] if by_question else [out]
    if not out.suffix and out.exists():
        raise LookonceError(f"--out {out} already exists, and a folder is never replaced. Choose another.")
    for path in files:
        require_free("--out", path, overwrite)

    name, chunks = out.name.lower(), _chunks(opened, sets)
    with atomically(out) as partial:
        if name.endswith(".parquet"):
            _write_parquet(partial, chunks)
        elif name.endswith((".jsonl", ".jsonl.gz")):
            _write_lines(
                partial, (row for chunk in chunks for row in chunk.iter_rows(named=True)), name.endswith(".gz")
            )
        elif not out.suffix:
            _require_paired(opened, sets)
            _write_tsvs(partial, chunks, "regions" in sets)
        else:
            raise LookonceError(
                f"--out {out} must end in .parquet, .jsonl or .jsonl.gz, or name a folder for TSV files."
            )
    if by_question:
        rows = by_question.table.read() if by_question.is_imported else opened.per_image(by_question)
        rows = rows.with_columns(pl.col("image_id").replace(records.NO_IMAGE, None))
        with atomically(beside) as partial:
            _write_lines(
                partial, (row | {"question_id": public_id(row["question_id"])} for row in rows.iter_rows(named=True))
            )
    return {"images": len(opened.images), "files": [str(path) for path in files]}


def _chunks(store: Store, sets: dict[Kind, FeatureSet]) -> Iterator[pl.DataFrame]:
    """What is unknown or not computed is null."""
    images = store.images.read(["image_id", "name", "width", "height"])
    images = images.with_columns(pl.col("width", "height").replace(0, None), pl.col("name").replace("", None))
    size = min((found.table.layout.shard_rows for found in sets.values()), default=records.IMAGES.shard_rows)
    with progress("Exporting", len(images), "images") as bar:
        for rows in (images.slice(start, size) for start in range(0, max(len(images), 1), size)):
            for found in sets.values():
                features = store.per_image(found, rows["image_id"])
                if found.kind == "objects":
                    features = features.with_columns(pl.col("objects").list.eval(records.without_nan(pl.element())))
                if found.kind == "regions":
                    packed = pl.Series(
                        [array.tobytes() for array in region_arrays(features["regions"])], dtype=pl.Binary
                    )
                    features = features.select("image_id", num_boxes=pl.col("regions").list.len(), features=packed)
                rows = rows.join(features, on="image_id", how="left", maintain_order="left")
            yield rows
            bar.update(len(rows))


def _write_parquet(path: Path, chunks: Iterator[pl.DataFrame]) -> None:
    from pyarrow import parquet

    tables = (chunk.to_arrow(compat_level=pl.CompatLevel.oldest()) for chunk in chunks)
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _write_lines(path: Path, rows: Iterable[dict[str, Any]], compress: bool = False) -> None:
    with gzip.open(path, "wb", compresslevel=4) if compress else path.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)


def _require_paired(store: Store, sets: dict[Kind, FeatureSet]) -> None:
    """OSCAR pairs the rows of label.tsv and feature.tsv by their number."""
    if "regions" not in sets:
        return
    tagged, seen = (
        set(store.per_image(sets[kind], columns=["image_id"])["image_id"]) if kind in sets else set()
        for kind in ("objects", "regions")
    )
    if tagged != seen:
        raise LookonceError(
            f"{len(tagged ^ seen):,} images have objects or regions but not both: {listing(sorted(tagged ^ seen))}. "
            "Complete them with precompute --regions, or pass --no-regions."
        )


def _tsv_cells(row: dict[str, Any]) -> dict[str, Any]:
    cells = {
        "hw": row["width"] and [{"height": row["height"], "width": row["width"]}],
        "caption": None if row.get("caption") is None else [{"caption": row["caption"]}],
        "label": row.get("objects"),
        "feature": None if row.get("features") is None else {key: row[key] for key in ("num_boxes", "features")},
    }
    return {name: cell for name, cell in cells.items() if cell is not None}


def _write_tsvs(folder: Path, chunks: Iterator[pl.DataFrame], has_regions: bool) -> None:
    folder.mkdir()
    with ExitStack() as stack:
        files: dict[str, list[Any]] = {}
        for row in (row for chunk in chunks for row in chunk.iter_rows(named=True)):
            # COCO's tools need its ids. Any other photo is known by its name.
            is_named = (
                row["name"]
                and row["name"].isprintable()
                and id_of_name(row["name"]) == row["image_id"] >= FIRST_NAME_ID
            )
            key = str(row["name"] if is_named and row["name"][0] not in "[{ " else row["image_id"]).encode()
            for name, cell in _tsv_cells(row).items():
                if name not in files:
                    files[name] = [
                        stack.enter_context((folder / f"{name}.{end}").open("wb")) for end in ("tsv", "lineidx")
                    ]
                table, offsets = files[name]
                offsets.write(b"%d\n" % table.tell())
                table.write(b"%s\t%s\n" % (key, msgspec.json.encode(cell)))
    if has_regions:
        (folder / "dataset.yaml").write_text("label: label.tsv\nfeature: feature.tsv\n")
