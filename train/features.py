"""Choosing a store's feature sets, and reading what a list of questions needs from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from lookonce.store.errors import LookonceError, listing
from lookonce.store.feature_sets import FeatureSet, KeyedBy, Kind
from lookonce.store.messages import say
from lookonce.store.reading import Store
from lookonce.store.records import flatten_objects
from lookonce.store.words import Embed, WordVectors, object_phrase
from lookonce.train.settings import PromptOptions

Sets = dict[Kind, FeatureSet]


@dataclass(frozen=True)
class Features:
    captions: pl.Series | None = None  # one for each question
    objects: pl.DataFrame | None = None  # one row per object, with its image_id
    vectors: WordVectors | None = None
    hints: pl.DataFrame | None = None  # for each question's row, each answer and its share of the votes, best first


def choose_sets(store: Store, options: PromptOptions, use: Sequence[str], per_image: bool = False) -> Sets:
    """Only the kinds that these prompts read, so that an unused kind never needs a --use."""
    sets: Sets = {}
    if options.captions and (captions := store.choose("captions", use, per_image=per_image)):
        sets["captions"] = captions
    if options.format != "none":
        if objects := store.choose("objects", use):
            sets["objects"] = objects
        elif options.format or options.rank:
            raise LookonceError(
                f"{store.path} has no objects. Add some with precompute or import, or pass --format none."
            )
    if "objects" in sets and options.rank in ("similarity", "mixed"):
        if not (vectors := store.choose("vectors", use)):
            raise LookonceError(
                f"--rank {options.rank} needs word vectors, and {store.path} has none. Add them with: "
                f"lookonce precompute {store.path} --questions FILE --vectors train (or a fastText file)."
            )
        sets["vectors"] = vectors
    if not sets and (options.captions or options.format != "none"):
        raise LookonceError(
            f"{store.path} has nothing for these prompts to say about the images. Add captions or objects with "
            "precompute or import. For questions alone, pass --no-captions --format none."
        )
    return sets


def _read(store: Store, sets: Sets, questions: pl.DataFrame) -> tuple[Features, list[tuple[str, KeyedBy, pl.Series]]]:
    """What there is. And for each thing that is read: its name, what it is keyed by, and the questions it covers."""
    image_ids, captions, objects = questions["image_id"], None, None
    coverage: list[tuple[str, KeyedBy, pl.Series]] = []
    if not sets or any(found.keyed_by == "image" for found in sets.values()):
        known = store.images.read(["image_id"])["image_id"]
        coverage.append((str(store.path), "image", image_ids.is_in(known.implode())))
    if found := sets.get("captions"):
        captions = store.captions(found, questions)
        coverage.append((f"The caption set {found.name}", found.keyed_by, captions.is_not_null()))
    if found := sets.get("objects"):
        rows = store.per_image(found, image_ids)
        objects = flatten_objects(rows)
        coverage.append((f"The object set {found.name}", "image", image_ids.is_in(rows["image_id"].implode())))
    return Features(captions, objects), coverage


def only_covered(store: Store, sets: Sets, questions: pl.DataFrame) -> pl.DataFrame:
    """With none covered it keeps them all, so that `read_features` says what is missing."""
    kept = questions.filter(*(covered for _, _, covered in _read(store, sets, questions)[1]))
    if 0 < len(kept) < len(questions):
        say(f"Leaving out {len(questions) - len(kept):,} of {len(questions):,} questions, which lack features.")
    return kept if len(kept) else questions


def read_features(store: Store, sets: Sets, questions: pl.DataFrame, *, can_skip: bool = False) -> Features:
    """Every question must be covered: a gap is an error, never a shorter prompt."""
    features, coverage = _read(store, sets, questions)
    for holder, keyed_by, covered in coverage:
        keys = questions["image" if keyed_by == "image" else "question_id"]
        if len(missing := keys.filter(~covered).unique(maintain_order=True)):
            raise LookonceError(
                f"{holder} lacks {len(missing):,} of the {keyed_by}s asked about: {listing(missing)}. Add them with "
                "precompute, or import all of the files in one call and choose that set with --use NAME."
                + " To train without them, pass --skip-uncovered."
                * can_skip
            )
    return with_vectors(features, store, sets, questions["question"], None)


def with_vectors(features: Features, store: Store, sets: Sets, questions: pl.Series, embed: Embed | None) -> Features:
    if "vectors" not in sets or features.objects is None:
        return features
    texts = pl.concat([questions, features.objects.select(object_phrase()).to_series()])
    return replace(features, vectors=store.vectors_for(sets["vectors"], texts, embed))


def settle_options(options: PromptOptions, features: Features) -> PromptOptions:
    """Fills in the defaults that depend on what the store has."""
    options = replace(options, captions=features.captions is not None)
    if features.objects is None:
        return replace(options, format="none", rank=None)
    has_boxes = not features.objects["rect"].arr.first().is_nan().any()
    if options.rank == "area" and not has_boxes:
        raise LookonceError("--rank area needs boxes, and some of these objects have none. Use --rank confidence.")
    return replace(
        options, format=options.format or "plain", rank=options.rank or ("area" if has_boxes else "confidence")
    )


def describe(sets: Sets, options: PromptOptions) -> str:
    captions = f"captions from {sets['captions'].name}" if "captions" in sets else "no captions"
    objects = "no objects"
    if "objects" in sets:
        objects = f"objects from {sets['objects'].name} (top {options.top_k} by {options.rank}, {options.format})"
    vectors = f", with word vectors from {sets['vectors'].name}" if "vectors" in sets else ""
    hints = f"{options.hints} hints, " * bool(options.hints)
    return f"Prompts have {hints}{captions} and {objects}{vectors}, in at most {options.max_tokens} tokens."
