"""An open store."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.store import records
from lookonce.store.disk import StrPath
from lookonce.store.errors import LookonceError, listing
from lookonce.store.feature_sets import DESCRIPTION, FeatureSet, KeyedBy, Kind, fingerprint
from lookonce.store.image_ids import FIRST_NAME_ID, ImageNames
from lookonce.store.shards import ShardTable
from lookonce.store.views import ImageView
from lookonce.store.words import Embed, WordVectors

FORMAT_VERSION = 1
MARKER = "store.json"


class Store:
    """The shards as they were when it was opened. Open it again to see what a job has added since."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.refresh()

    def __repr__(self) -> str:
        sets = ", ".join(f"{found.kind} from {found.name}" for found in self.sets) or "no features"
        return f"<Store {self.path}: {len(self.images):,} images, {sets}>"

    def refresh(self) -> None:
        self.sets: list[FeatureSet] = []
        for file in (self.path / "sets").glob(f"[!.]*/{DESCRIPTION}"):
            with suppress(FileNotFoundError):  # it has just been removed
                self.sets.append(FeatureSet.load(file.parent))
        self.sets.sort(key=lambda feature_set: feature_set.created)
        # A writer saves images before their features. Listing them after means that no feature lacks its image.
        for found in self.sets:
            found.table.refresh()
        self.images = ShardTable(self.path / "images", records.IMAGES)
        self.questions = ShardTable(self.path / "questions", records.QUESTIONS)
        self._views: dict[tuple[str, ...], ImageView] = {}
        self._vectors: dict[tuple[Path, ...], WordVectors] = {}

    @property
    def tables(self) -> list[ShardTable]:
        return [self.images, self.questions, *(found.table for found in self.sets), *self._sentence_tables("*")]

    def _sentence_tables(self, revision: str) -> list[ShardTable]:
        folders = sorted((self.path / "sentences").glob(f"{revision[:16]}-[0-9]*"))
        return [ShardTable(path, records.sentences_layout(int(path.name.partition("-")[2]))) for path in folders]

    def sentences(self, revision: str) -> ShardTable | None:
        """The vectors that one encoder has made of any texts."""
        return next(iter(self._sentence_tables(revision)), None)

    def add_sentences(self, revision: str, rows: pl.DataFrame) -> None:
        """It takes no lock. A text's vector never changes, and two writers' shards get different names."""
        width = rows["vector"].arr.len()[0]
        ShardTable(self.path / "sentences" / f"{revision[:16]}-{width}", records.sentences_layout(width)).append(rows)

    @classmethod
    def open(cls, path: StrPath) -> "Store":
        path = Path(path)
        try:
            version = int(json.loads((path / MARKER).read_text())["format_version"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            raise LookonceError(
                f"{path} is not a Lookonce store: it has no readable {MARKER}. "
                "Make a store in a new or empty folder with 'lookonce precompute' or 'lookonce import'."
            ) from None
        if version > FORMAT_VERSION:
            raise LookonceError(f"{path} has format version {version}, which is newer than ours. Upgrade Lookonce.")
        return cls(path)

    def named(self, name: str) -> FeatureSet:
        for feature_set in self.sets:
            if feature_set.name == name:
                return feature_set
        names = listing(feature_set.name for feature_set in self.sets) or "none"
        raise LookonceError(f"{self.path} has no feature set named {name}. It has: {names}.")

    def choose(self, kind: Kind, use: Sequence[str] = (), *, per_image: bool = False) -> FeatureSet | None:
        """The set of this kind that `use` names, or else the only one. `per_image` passes over questions' captions."""
        named = [found for found in map(self.named, dict.fromkeys(use)) if found.kind == kind]
        candidates = named or [found for found in self.sets if found.kind == kind]
        candidates = [found for found in candidates if found.keyed_by == "image" or not per_image]
        if len(candidates) > 1:
            raise LookonceError(
                f"{self.path} has several sets of {kind}: {listing(found.name for found in candidates)}. "
                "Choose one with --use NAME. (Files that belong together become one set if imported in one call.)"
            )
        return candidates[0] if candidates else None

    def made_as(self, kind: Kind, provenance: dict[str, Any], keyed_by: KeyedBy = "image") -> FeatureSet | None:
        """The set of this kind that was made in this way."""
        wanted = fingerprint(kind, keyed_by, provenance)
        return next((found for found in self.sets if found.fingerprint == wanted), None)

    def twin(self, found: FeatureSet, kind: Kind) -> FeatureSet | None:
        """A detector's regions for its objects, or its objects for its regions."""
        return self.made_as(kind, found.provenance)

    def regions_of(self, objects: FeatureSet | None, use: Sequence[str] = ()) -> FeatureSet | None:
        """Never another detector's."""
        if objects and not objects.is_imported:
            return self.twin(objects, "regions")
        has_imported = any(found.kind == "regions" and found.is_imported for found in self.sets)
        return self.choose("regions", use) if has_imported else None

    def array_sets(self, use: Sequence[str], *, regions: bool, grids: bool) -> dict[Kind, FeatureSet]:
        sets: dict[Kind, FeatureSet] = {}
        if grids:
            if not (found := self.choose("grids", use)):
                raise LookonceError(f"{self.path} has no grid features. Add them with precompute --grid resnet.")
            sets["grids"] = found
        if regions:
            if not (found := self.regions_of(self.choose("objects", use), use)):
                raise LookonceError(
                    f"{self.path} has no regions for these objects. Add them with precompute --regions."
                )
            sets["regions"] = found
        return sets

    def view(self, use: Sequence[str] = (), *, regions: bool = False, grids: bool = False) -> ImageView:
        """Every image, as a dataset for a DataLoader."""
        if (key := (f"{regions} {grids}", *use)) not in self._views:
            kinds: list[Kind] = ["captions", "objects"]
            sets = {kind: found for kind in kinds if (found := self.choose(kind, use, per_image=True))}
            sets |= self.array_sets(use, regions=regions, grids=grids)
            self._views[key] = ImageView(self.path, self.images, sets, self.image_names())
        return self._views[key]

    def image(self, key: int | str, use: Sequence[str] = ()) -> dict[str, Any]:
        """One image's size, caption and objects, by its id or file name."""
        return self.view(use).image(key)

    def objects(self, image_ids: Iterable[int] | None = None, use: Sequence[str] = ()) -> pl.DataFrame:
        """One row for each object of these images, or of all, with its image_id. An unknown number is NaN."""
        if not (found := self.choose("objects", use)):
            raise LookonceError(f"{self.path} has no objects. Add some with precompute or import.")
        return records.flatten_objects(
            self.per_image(found, None if image_ids is None else pl.Series(image_ids, dtype=pl.Int64))
        )

    def image_names(self) -> ImageNames:
        return ImageNames(
            self.images.read(["image_id"])["image_id"].to_list(),
            self.images.read(["image_id", "name", "path"], pl.col("image_id") >= FIRST_NAME_ID).rows(),
        )

    def find_image(self, key: str) -> int:
        """The id of the image with this id or name."""
        names = self.image_names()
        if (image_id := names.identify(key)) not in names:
            raise LookonceError(
                f"{self.path} has no image {key}. Give an id or a file name that it has, or add the image."
            )
        return image_id

    def identify_images(self, questions: pl.DataFrame) -> pl.DataFrame:
        """Turns a question file's `image` keys into an `image_id` column."""
        names = self.image_names()
        ids = {key: names.identify(key) for key in questions["image"].unique()}
        return questions.with_columns(image_id=pl.col("image").replace_strict(ids, return_dtype=pl.Int64))

    def per_image(
        self, feature_set: FeatureSet, image_ids: pl.Series | None = None, columns: Sequence[str] | None = None
    ) -> pl.DataFrame:
        """A set's rows, without those computed from bytes that the image no longer has."""
        where = None if image_ids is None else pl.col("image_id").is_in(image_ids.implode())
        rows = feature_set.table.read(columns and [*columns, "digest"], where)
        if not feature_set.is_imported:
            current = self.images.read(["image_id", "digest"], where)
            rows = rows.join(current, on=["image_id", "digest"], how="semi", maintain_order="left")
        return rows.drop("digest")

    def captions(self, feature_set: FeatureSet, questions: pl.DataFrame) -> pl.Series:
        """The caption that each question reads, or null."""
        asked = questions.select("question_id", "image_id")
        if feature_set.keyed_by == "image":
            rows = self.per_image(feature_set, asked["image_id"])
            return asked.join(rows, on="image_id", how="left", maintain_order="left")["caption"]
        if not feature_set.is_imported:
            rows, keys = self.per_image(feature_set, asked["image_id"]), ["question_id", "image_id", "question"]
            return questions.select(keys).join(rows, on=keys, how="left", maintain_order="left")["caption"]
        rows = feature_set.table.read()
        untied = rows.filter(pl.col("image_id") == records.NO_IMAGE).select("question_id", untied="caption")
        return (
            asked.join(rows, on=["question_id", "image_id"], how="left", maintain_order="left")
            .join(untied, on="question_id", how="left", maintain_order="left")
            .select(pl.coalesce("caption", "untied"))
            .to_series()
        )

    def question_captions(self, feature_set: FeatureSet, image_id: int) -> dict[str, str]:
        """The captions of an image's stored questions, by the question's text."""
        questions = self.questions.read(where=pl.col("image_id") == image_id)
        return dict(questions.select("question", self.captions(feature_set, questions)).drop_nulls().iter_rows())

    def word_vectors(self, feature_set: FeatureSet) -> WordVectors:
        if (key := tuple(feature_set.table.shards)) not in self._vectors:
            rows = feature_set.table.read()
            self._vectors = {
                key: WordVectors(rows["word"], rows["vector"].to_numpy().reshape(-1, feature_set.dimensions))
            }
        return self._vectors[key]

    def vectors_for(self, feature_set: FeatureSet, texts: pl.Series, embed: Embed | None) -> WordVectors:
        """With every word of the texts. `embed` is called only for words that the store has not seen."""
        vectors = self.word_vectors(feature_set)
        if not len(words := vectors.missing(texts)):
            return vectors
        if embed is None:
            raise LookonceError(
                f"The vector set {feature_set.name} lacks {len(words):,} words ({listing(words)}). Add them with: "
                f"lookonce precompute {self.path} --questions FILE (or in Python, pass embed=embed_words)."
            )
        return vectors.extended(words, embed(feature_set, words.to_list()))
