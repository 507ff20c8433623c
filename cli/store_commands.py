"""Commands that fill a store and keep it sound."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lookonce.cli import options, printing
from lookonce.cli.options import option, switch


def precompute(
    store: options.Store,
    images: Annotated[Path | None, option("DIR", "A folder of photos. Subfolders are read too.")] = None,
    questions: Annotated[list[Path] | None, option("FILE", "Questions to add. Repeatable.")] = None,
    captioner: Annotated[str | None, option("X", "A hub name, a folder or none. Default: SmolVLM-256M.")] = None,
    detector: Annotated[str | None, option("X", "A hub name, a folder or none. Default: VinVL X152-C4.")] = None,
    vectors: Annotated[
        str | None, option("X", "A fastText .bin or .vec, a hub name, train or none. Default: English fastText, 7 GB.")
    ] = None,
    grid: Annotated[str | None, option("X", "Add grid features for multi: resnet, vgg or a timm model.")] = None,
    caption_prompt: Annotated[str | None, option("TEXT", "What a chat captioner is asked.")] = None,
    question_captions: Annotated[bool, switch("--question-captions", "Write a caption for each question.")] = False,
    beams: Annotated[int | None, option("N", "OSCAR's beams. Default: 5.")] = None,
    tag_slots: Annotated[int | None, option("N", "OSCAR's room for tags. Default: 30.")] = None,
    variant: Annotated[str | None, option("NAME", "VinVL's: demo (default), extract, released, yaml and more.")] = None,
    regions: Annotated[bool, typer.Option("--regions", help="Keep VinVL's region features, 8 kB a box.")] = False,
    min_confidence: Annotated[float | None, option("P", "The least confidence of a kept box.")] = None,
    use: options.Use = None,
    batch_size: Annotated[int | None, option("N", "Images at a time. Default: 8, or 32 on a GPU.")] = None,
    device: options.Device = None,
    precision: options.Precision = None,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Compute the captions, objects and word vectors that a store lacks.

    A model that is left out is the one that the store already uses, or else the default.

    Example: lookonce precompute store --images photos --questions questions.json --vectors train
    """
    from lookonce.precompute import precompute

    result = precompute(
        store,
        images,
        questions or (),
        captioner=captioner,
        detector=detector,
        vectors=vectors,
        grid=grid,
        caption_prompt=caption_prompt,
        question_captions=question_captions,
        beams=beams,
        tag_slots=tag_slots,
        variant=variant,
        min_confidence=min_confidence,
        regions=regions,
        use=use or (),
        batch_size=batch_size,
        device=device,
        precision=precision,
        ray=ray,
    )
    printing.emit(result, as_json, printing.precomputed)
    raise typer.Exit(1 if result["failed"] else 0)


def import_features(
    store: options.Store,
    captions: Annotated[list[Path] | None, option("FILE", "Captions: JSON, JSON Lines or TSV. Repeatable.")] = None,
    objects: Annotated[list[Path] | None, option("FILE", "Objects: JSON, JSON Lines or TSV. Repeatable.")] = None,
    regions: Annotated[list[Path] | None, option("FILE", "VinVL's region features. Repeatable.")] = None,
    caption_ids: Annotated[
        Any, typer.Option(parser=str, metavar="image|question", help="What a bare dictionary's keys are ids of.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Take in published captions, objects or regions. Files of one kind form one set.

    Example: lookonce import store --objects train.jsonl.gz --objects val.jsonl.gz --captions captions.tsv
    """
    from lookonce.store import import_features

    result = import_features(store, captions or (), objects or (), regions or (), caption_ids)
    printing.emit(result, as_json, printing.feature_sets)


def export(
    store: options.Store,
    out: Annotated[Path, option("PATH", "A .parquet, .jsonl or .jsonl.gz file, or a folder for OSCAR's TSV files.")],
    no_regions: Annotated[bool, typer.Option("--no-regions", help="Leave region features out.")] = False,
    overwrite: options.Overwrite = False,
    use: options.Use = None,
    as_json: options.Json = False,
) -> None:
    """Write captions, objects and regions for other programs.

    Example: lookonce export store --out features.parquet
    """
    from lookonce.store import export

    result = export(store, out, use=use or (), regions=not no_regions, overwrite=overwrite)
    printing.emit(result, as_json, lambda _: [f"Wrote {result['images']:,} images to {' and '.join(result['files'])}."])


def download(
    dataset: Annotated[str, typer.Argument(help="okvqa, aokvqa or vqav2.")],
    folder: Annotated[Path, typer.Argument(help="Where to put it.")],
    split: Annotated[list[str] | None, option("NAME", "train, val or test. Repeatable. Default: all.")] = None,
    no_images: Annotated[bool, typer.Option("--no-images", help="Fetch only questions and answers.")] = False,
    mirror: Annotated[str | None, option("URL", "Fetch https://HOST/PATH from URL/HOST/PATH.")] = None,
    as_json: options.Json = False,
) -> None:
    """Fetch a dataset's official files, and only the images that it uses.

    Example: lookonce download okvqa data
    """
    from lookonce.store import download

    result = download(dataset, folder, splits=split or (), images=not no_images, mirror=mirror)
    printing.emit(result, as_json, printing.downloaded)
    raise typer.Exit(1 if result["failed"] else 0)


def verify(
    store: options.Store,
    repair: Annotated[bool, typer.Option("--repair", help="Set damaged shards aside, and rebuild the index.")] = False,
    as_json: options.Json = False,
) -> None:
    """Check a store's checksums and its index.

    Example: lookonce verify store --repair
    """
    from lookonce.store import verify

    result = verify(store, repair=repair)
    printing.emit(result, as_json, printing.verified)
    raise typer.Exit(0 if result["ok"] else 1)


def remove(
    store: options.Store,
    name: Annotated[str, typer.Argument(help="The set's name, as status shows it.")],
    as_json: options.Json = False,
) -> None:
    """Delete one feature set for good.

    Example: lookonce remove store detr-resnet-50
    """
    from lookonce.store import remove

    printing.emit(
        remove(store, name), as_json, lambda found: [f"Removed {name}, and freed {found['bytes'] / 1e6:,.1f} MB."]
    )
