"""What a folder of images and a store still need, and doing it with only the models that it takes."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.precompute.caption_pass import CaptionPass, Sources, require_width
from lookonce.precompute.image_files import Scan
from lookonce.precompute.image_pass import ImagePass, Task
from lookonce.precompute.recipes import Recipe
from lookonce.precompute.running import Pass, Runner
from lookonce.precompute.stages import StageFacts
from lookonce.store.errors import LookonceError
from lookonce.store.feature_sets import FeatureSet, Kind
from lookonce.store.messages import progress, say
from lookonce.store.reading import Store
from lookonce.store.records import IMAGES
from lookonce.store.writing import find_or_add_set

_USUAL_BOXES = 40  # for the estimate of disk space; an image has 10 to 100


@dataclass(frozen=True)
class ImageWork:
    store: Store
    scan: Scan
    gaps: list[tuple[Recipe, set[int]]]  # for the models that read pictures
    keep_regions: bool
    oscar: Recipe | None  # only if it has work
    sources: Sources | None  # None where OSCAR reads what this job's detector is yet to make
    cached: set[int]

    @classmethod
    def plan(
        cls,
        store: Store,
        scan: Scan,
        captioner: Recipe | None,
        detector: Recipe | None,
        grid: Recipe | None,
        regions: bool,
        use: Sequence[str],
    ) -> "ImageWork":
        oscar = captioner if captioner and captioner.family == "oscar" else None
        vinvl = detector if detector and detector.family == "vinvl" else None
        if regions and not vinvl:
            raise LookonceError("--regions needs --images and a VinVL --detector: no other gives region features.")
        objects = vinvl.feature_set if vinvl else None
        kept_regions = objects and store.twin(objects, "regions")
        keep_regions = bool(vinvl and (regions or oscar or kept_regions))

        gaps = []
        for recipe in (captioner, grid, detector):  # OSCAR reads the last
            if recipe and recipe is not oscar:
                ids = _lacking(store, recipe.feature_set, scan)
                ids |= _lacking(store, kept_regions, scan) if recipe is vinvl and keep_regions else set()
                gaps += [(recipe, ids)] if ids else []
        cached = {file.image_id for file in scan.files}.difference(scan.unseen, *(ids for _, ids in gaps))

        sources = None
        if oscar and not any(recipe is vinvl for recipe, _ in gaps):
            has_own = objects and kept_regions
            sources = (
                Sources(objects, kept_regions)
                if objects and kept_regions
                else Sources.in_store(store, use, oscar.model)
            )
            uncaptioned, covered = sources.lacking(store, oscar.feature_set), set(sources.image_ids(store))
            if not has_own and (bare := {file.image_id for file in scan.files} - covered):
                raise LookonceError(
                    f"--captioner {oscar.model} reads {sources.regions.name}, which lacks {len(bare):,} of these "
                    "images. Give a VinVL --detector to compute their regions."
                )
            cached = (cached if scan.files else covered).difference(uncaptioned)
            oscar = oscar if uncaptioned else None
        return cls(store, scan, gaps, keep_regions, oscar, sources, cached)

    @property
    def needs_a_model(self) -> bool:
        return bool(self.gaps or self.oscar)

    def do(self, runner: Runner, batch_size: int | None) -> set[int]:
        """Returns the images that were computed. Every model is loaded first, so that a bad one wastes no work."""
        stages = runner.load([recipe for recipe, _ in self.gaps] + ([self.oscar] if self.oscar else []))
        captioner = stages.pop() if self.oscar else None
        if captioner and not self.sources:
            require_width(captioner, stages[-1].region_width, stages[-1].recipe.model)
        tasks = [
            Task(stage, ids, self._sets(stage, len(ids))) for stage, (_, ids) in zip(stages, self.gaps, strict=True)
        ]

        self.store.images.append(pl.DataFrame(self.scan.touched, schema=IMAGES.schema))
        to_do = self.scan.unseen.union(*(task.image_ids for task in tasks))
        files = [file for file in self.scan.files if file.image_id in to_do]
        computed = run_pass("Images", self.scan, runner, ImagePass(self.store.images, tasks), files, batch_size)
        if captioner:
            sources = self.sources or Sources(tasks[-1].sets["objects"], tasks[-1].sets["regions"])
            work = CaptionPass.begin(self.store, sources, captioner)
            ids = sources.lacking(self.store, work.captions)
            say(f"Computing captions of {len(ids):,} images into {work.captions.name}, on {captioner.hardware}.")
            computed |= run_pass("Captions", self.scan, runner, work, ids, batch_size)
        return computed

    def _sets(self, stage: StageFacts, images: int) -> dict[Kind, FeatureSet]:
        recipe = stage.recipe
        width = stage.region_width
        name, dimensions = Path(recipe.source.address).name, width * (recipe.kind == "grids")
        main = find_or_add_set(self.store, recipe.kind, stage.provenance, name, dimensions)
        say(f"Computing {recipe.kind} of {images:,} images into {main.name}, on {stage.hardware}.")
        free = f"The disk has {shutil.disk_usage(self.store.path).free / 1e6:,.0f} MB free."
        if recipe.kind == "grids":
            say(f"They will take {images * recipe.settings['cells'] ** 2 * width * 2 / 1e6:,.0f} MB. {free}")
        if not (self.keep_regions and recipe.family == "vinvl"):
            return {recipe.kind: main}
        say(
            f"Their region features will take about {images * _USUAL_BOXES * width * 4 / 1e6:,.0f} MB at "
            f"{_USUAL_BOXES} boxes an image. {free}"
        )
        # An image that lacks either is detected again, so the two always describe the same boxes.
        return {
            "objects": main,
            "regions": find_or_add_set(self.store, "regions", main.provenance, f"{main.name}-regions", width),
        }


def run_pass(
    label: str, scan: Scan, runner: Runner, work: Pass, items: Sequence[Any], batch_size: int | None
) -> set[int]:
    computed: set[int] = set()
    if not items:
        return computed
    # Closing saves what is finished, before a Ctrl-C lets go of the store's lock.
    with (
        progress(label, len(items), "images") as bar,
        closing(runner.run(work, items, batch_size or work.batch_size)) as results,
    ):
        for outcome in results:
            computed.update(outcome.computed)
            for name, reason in outcome.failed:
                scan.fail(name, reason)
            bar.update(len(outcome.computed) + len(outcome.failed))
    return computed


def _lacking(store: Store, found: FeatureSet | None, scan: Scan) -> set[int]:
    ids = {file.image_id for file in scan.files}
    return ids.difference(store.per_image(found, columns=["image_id"])["image_id"]) | scan.unseen if found else ids
