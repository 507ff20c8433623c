"""Captions from cached objects and regions. No picture is opened, so they can be redone without the detector."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from lookonce.precompute.running import Outcome
from lookonce.precompute.stages import Stage, StageFacts, as_column
from lookonce.store.errors import LookonceError, listing
from lookonce.store.feature_sets import FeatureSet
from lookonce.store.reading import Store
from lookonce.store.records import region_arrays
from lookonce.store.writing import find_or_add_set


@dataclass(frozen=True)
class Sources:
    objects: FeatureSet
    regions: FeatureSet

    @classmethod
    def in_store(cls, store: Store, use: Sequence[str], captioner: str) -> "Sources":
        regions = store.choose("regions", use)
        objects = regions and (store.twin(regions, "objects") or store.choose("objects", use))
        if not (regions and objects):
            raise LookonceError(
                f"--captioner {captioner} reads VinVL's objects and region features, and {store.path} lacks them. "
                "Give --images with a VinVL --detector, or import both with --objects and --regions."
            )
        return cls(objects, regions)

    @property
    def fingerprints(self) -> dict[str, str]:
        return {"objects": self.objects.fingerprint, "regions": self.regions.fingerprint}

    def image_ids(self, store: Store) -> pl.Series:
        """In stored order, so that a batch's regions lie together on disk."""
        seen, tagged = (
            store.per_image(found, columns=["image_id"])["image_id"] for found in (self.regions, self.objects)
        )
        if self.regions.is_imported and len(untagged := seen.filter(~seen.is_in(tagged.implode()))):
            raise LookonceError(
                f"{self.objects.name} lacks {len(untagged):,} of the images in {self.regions.name}: "
                f"{listing(untagged)}. Import their objects too."
            )
        return seen.filter(seen.is_in(tagged.implode()))

    def lacking(self, store: Store, captions: FeatureSet | None) -> list[int]:
        ids = self.image_ids(store)
        if captions is None or captions.provenance["reads"] != self.fingerprints:
            return ids.to_list()
        return ids.filter(~ids.is_in(store.per_image(captions, columns=["image_id"])["image_id"].implode())).to_list()


def require_width(captioner: StageFacts, width: int, source: str) -> None:
    if captioner.region_width != width:
        raise LookonceError(
            f"{captioner.recipe.model} reads regions of {captioner.region_width:,} numbers, and those of "
            f"{source} have {width:,}. Use the captioner that was trained on this detector."
        )


def caption_regions(captioner: Stage, objects: pl.Series, regions: pl.Series) -> pl.Series:
    tags = objects.list.eval(pl.element().struct.field("class")).to_list()
    with captioner.running():
        return as_column("captions", captioner.model.caption(tags, region_arrays(regions)))


@dataclass(frozen=True)
class CaptionPass:
    store: Store
    sources: Sources
    captioner: StageFacts
    captions: FeatureSet

    @classmethod
    def begin(cls, store: Store, sources: Sources, captioner: StageFacts) -> "CaptionPass":
        require_width(captioner, sources.regions.dimensions, sources.regions.name)
        provenance = captioner.provenance | {"reads": sources.fingerprints}
        name = Path(captioner.recipe.source.address).name
        return cls(store, sources, captioner, find_or_add_set(store, "captions", provenance, name))

    @property
    def stages(self) -> list[StageFacts]:
        return [self.captioner]

    @property
    def batch_size(self) -> int:
        return 32 if self.captioner.hardware.device == "cpu" else 256

    def compute(self, stages: Sequence[Stage], batches: list[Sequence[int]]) -> Iterator[Outcome]:
        for ids in map(pl.Series, batches):
            seen, tagged = (self.store.per_image(found, ids) for found in (self.sources.regions, self.sources.objects))
            rows = self.store.images.read(["image_id", "digest"], pl.col("image_id").is_in(ids.implode()))
            rows = rows.join(seen, on="image_id").join(tagged, on="image_id")
            rows = rows.select("image_id", "digest", caption_regions(stages[0], rows["objects"], rows["regions"]))
            yield Outcome([(self.captions.table, rows)], ids.to_list())
