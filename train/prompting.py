"""Writing prompts, and cutting them to the token budget."""

import polars as pl

from lookonce.store.errors import LookonceError, listing
from lookonce.train.features import Features
from lookonce.train.reranking import rank_objects
from lookonce.train.settings import PromptOptions
from lookonce.train.tokenizing import Tokenizer

_QUESTIONS_AT_ONCE = 8192  # bounds the memory that a row for each word takes
_IS_FIRST = pl.col("row").is_first_distinct()


def build_prompts(
    questions: pl.DataFrame, features: Features, options: PromptOptions, tokenizer: Tokenizer
) -> pl.DataFrame:
    """The questions, each with its `prompt`, its `tokens`, whether the budget `cut` it, and its `whole_length` before.

    `has_attributes` says whether its ranked objects are written with any.

    A prompt is a sequence of pieces that stand or fall whole: the question, each hint, each word of the caption,
    and each object in rank order. The budget keeps the longest run of them from the start.
    """
    parts = {
        start: questions.slice(start, _QUESTIONS_AT_ONCE) for start in range(0, len(questions), _QUESTIONS_AT_ONCE)
    }
    return pl.concat(
        _build(part, _features_of(part, start, features), options, tokenizer) for start, part in parts.items()
    )


def _features_of(part: pl.DataFrame, start: int, features: Features) -> Features:
    """With its rows numbered from 0."""
    captions, objects, hints, row = features.captions, features.objects, features.hints, pl.col("row")
    return Features(
        None if captions is None else captions.slice(start, len(part)),
        None if objects is None else objects.filter(pl.col("image_id").is_in(part["image_id"].implode())),
        features.vectors,
        None
        if hints is None
        else hints.filter(row.is_between(start, start + len(part), "left")).with_columns(row - start),
    )


def _build(questions: pl.DataFrame, features: Features, options: PromptOptions, tokenizer: Tokenizer) -> pl.DataFrame:
    parts = [questions.with_row_index("row").select("row", piece="question: " + pl.col("question"))]
    if features.hints is not None:
        parts.append(_hint_pieces(features.hints))
    if features.captions is not None:
        parts.append(_caption_pieces(features.captions))
    described = pl.Series(dtype=pl.UInt32)
    if features.objects is not None:
        ranked = rank_objects(questions, features.objects, options, features.vectors)
        parts.append(_object_pieces(ranked, options))
        described = ranked.filter(pl.col("text") != pl.col("class"))["row"]
    pieces = pl.concat(parts).sort("row", maintain_order=True).with_row_index("number")
    words = pieces.select("row", "number", word=pl.col("piece").str.extract_all(r"\S+"))
    words = words.explode("word", empty_as_null=False).with_columns(
        word=pl.when(_IS_FIRST).then("word").otherwise(" " + pl.col("word"))
    )
    words = words.with_columns(tokens=tokenizer.encode_words(words["word"]))

    room = options.max_tokens - len(tokenizer.prefix) - len(tokenizer.suffix)
    words = words.with_columns(used=pl.col("tokens").list.len().cum_sum().over("row"))
    words = words.with_columns(fits=pl.col("used").max().over("number") <= room)
    if len(too_long := words.filter(_IS_FIRST & ~pl.col("fits"))["row"]):
        raise LookonceError(
            f"These questions alone are over {options.max_tokens} tokens: "
            f"{listing(questions['question_id'][too_long])}. Raise --max-tokens, or shorten them."
        )
    kept = words.filter("fits").group_by("row", maintain_order=True).agg("word", "tokens")
    lengths = words.filter(pl.col("row").is_last_distinct())["used"] + (options.max_tokens - room)
    frame = [pl.lit(ids, pl.List(pl.Int32)) for ids in (tokenizer.prefix, tokenizer.suffix)]
    return questions.with_columns(
        kept.select(
            prompt=pl.col("word").list.join(""),
            tokens=pl.concat_list(
                frame[0], pl.col("tokens").list.eval(pl.element().explode(empty_as_null=False)), frame[1]
            ),
            cut=lengths > options.max_tokens,
            whole_length=lengths,
            has_attributes=pl.col("row").is_in(described.implode()),
        )
    )


def _headed(heading: str, piece: pl.Expr) -> pl.Expr:
    """The heading is part of the first piece, so that it never stands with nothing after it."""
    return pl.when(_IS_FIRST).then(f"{heading} " + piece).otherwise(piece)


def _hint_pieces(hints: pl.DataFrame) -> pl.DataFrame:
    listed = pl.when(pl.col("row").is_last_distinct()).then("answer").otherwise(pl.col("answer") + ",")
    return hints.select("row", piece=_headed("hints:", listed))


def _caption_pieces(captions: pl.Series) -> pl.DataFrame:
    words = captions.str.extract_all(r"\S+").rename("word").to_frame().with_row_index("row")
    return words.explode("word", empty_as_null=False).select("row", piece=_headed("caption:", pl.col("word")))


def _object_pieces(ranked: pl.DataFrame, options: PromptOptions) -> pl.DataFrame:
    ranked = ranked.filter(pl.col("text") != "")
    if options.format != "template":
        return ranked.select("row", piece=_headed("objects:", pl.col("text")))
    attributes = pl.when(pl.col("text") != pl.col("class")).then(
        " has attributes " + pl.col("attributes").list.join(" ")
    )
    return ranked.select("row", piece="object " + pl.col("class") + attributes.otherwise(pl.lit("")))
