"""Commands that look into a store."""

from pathlib import Path
from typing import Annotated, Any

import typer

from lookonce.cli import options, printing
from lookonce.cli.options import option


def embed_words(*arguments: Any) -> Any:
    """Most queries have no new word, and need not wait for this import."""
    from lookonce.precompute import embed_words

    return embed_words(*arguments)


def status(store: options.Store, as_json: options.Json = False) -> None:
    """Show what a store holds, and what made it.

    Example: lookonce status store
    """
    from lookonce.store import status

    printing.emit(status(store), as_json, printing.store_status)


def show(
    store: options.Store,
    image: Annotated[str, typer.Argument(help="An image's id or file name.")],
    question: Annotated[str | None, option("TEXT", "Rank the objects by their similarity to this.")] = None,
    rank: options.Rank = None,
    top_k: options.TopK = None,
    draw: Annotated[Path | None, option("FILE", "Save the picture with its boxes, as PNG or JPEG.")] = None,
    overwrite: options.Overwrite = False,
    use: options.Use = None,
    as_json: options.Json = False,
) -> None:
    """Show one image's caption and objects.

    Example: lookonce show store 297147 --rank area --top-k 5
    """
    from lookonce.train import show

    top = options.top_k_value(top_k)
    result = show(
        store,
        image,
        question=question,
        rank=rank,
        top_k=top,
        draw=draw,
        overwrite=overwrite,
        use=use or (),
        embed=embed_words,
    )
    printing.emit(result, as_json, printing.image)


def search(
    store: options.Store,
    text: Annotated[str, typer.Argument(help="What the images should be about.")],
    limit: Annotated[int, typer.Option(metavar="N", help="How many images to list.")] = 10,
    class_name: Annotated[str | None, option("NAME", "Only images with an object of this class.", "--class")] = None,
    attribute: Annotated[str | None, option("NAME", "That object must have this attribute,")] = None,
    min_confidence: Annotated[float | None, option("P", "at least this confidence,")] = None,
    min_area: Annotated[float | None, option("PIXELS", "and at least this area.")] = None,
    use: options.Use = None,
    as_json: options.Json = False,
) -> None:
    """Find images by the meaning of their captions and objects.

    Example: lookonce search store "breakfast outdoors" --class cup --min-confidence 0.8
    """
    from lookonce.store import search

    result = search(
        store,
        text,
        limit=limit,
        class_name=class_name,
        attribute=attribute,
        min_confidence=min_confidence,
        min_area=min_area,
        use=use or (),
        embed=embed_words,
    )
    printing.emit(result, as_json, printing.found_images)
