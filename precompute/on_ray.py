"""Running a pass on Ray Data. Workers write shards to a hidden folder of the store, and the driver moves them in.

Only the driver changes what readers see, so work that Ray repeats, or that outlives its driver, does no harm.
"""

import pickle
import uuid
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from lookonce.precompute.recipes import Recipe
from lookonce.precompute.running import Outcome, Pass, compact_now_and_then, outcomes
from lookonce.precompute.stages import StageFacts, load_stage
from lookonce.store.disk import partial_path
from lookonce.store.errors import LookonceError
from lookonce.store.messages import say
from lookonce.store.ray_cluster import Cluster, ray_cluster
from lookonce.store.reading import Store
from lookonce.store.shards import ShardTable, is_intact

# On a GPU a task has several batches, so that decoding overlaps the model.
_GPU_BATCHES_PER_TASK = 4


class RayRunner:
    def __init__(self, cluster: Cluster, store: Store, device: str | None, inbox: Path) -> None:
        self.ray, self.workers, self.needs = cluster.ray, cluster.workers, cluster.needs
        self.store, self.device, self.inbox = store, device, inbox

    def load(self, recipes: Sequence[Recipe]) -> list[StageFacts]:
        """On one worker, whose hardware then settles the precision for all."""
        recipes = [replace(recipe, model=recipe.source.address) for recipe in recipes]
        # With max_calls the process ends afterwards, and so frees its memory.
        return self.ray.get(self.ray.remote(**self.needs, max_calls=1)(_facts).remote(recipes, self.device, self.inbox))

    def run(self, work: Pass, items: Sequence[Any], batch_size: int) -> Generator[Outcome]:
        size = batch_size * (_GPU_BATCHES_PER_TASK if "num_gpus" in self.needs else 1)
        tasks = [{"items": pickle.dumps(items[start : start + size])} for start in range(0, len(items), size)]
        workers = min(self.workers, len(tasks))
        say(f"Sharing {len(items):,} images between {workers} Ray workers.")
        results = self.ray.data.from_items(tasks, override_num_blocks=len(tasks)).map(
            _Worker,
            fn_constructor_args=(work, self.device, batch_size, self.inbox),
            compute=self.ray.data.ActorPoolStrategy(min_size=1, max_size=workers, initial_size=workers),
            **self.needs,
        )
        tables = {table.folder: table for table in self.store.tables}
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for outcome, shards in map(pickle.loads, batch["result"].to_pylist()):
                for folder, shard in shards:
                    if not (shard.exists() and is_intact(shard)):
                        raise LookonceError(
                            f"A worker's {shard} did not arrive whole. Check the shared folder, and rerun."
                        )
                    tables[folder].adopt(shard, shard.stem.partition("-")[2])
                    compact_now_and_then(tables[folder])
                for staged in {shard.parent for _, shard in shards}:
                    staged.rmdir()
                yield outcome


def _require_shared(inbox: Path) -> None:
    if not inbox.is_dir():
        raise LookonceError(f"A Ray worker cannot see {inbox.parent}. Put the store and the images in a shared folder.")


def _facts(recipes: Sequence[Recipe], device: str | None, inbox: Path) -> list[StageFacts]:
    _require_shared(inbox)
    return [load_stage(recipe, device).facts for recipe in recipes]


class _Worker:
    def __init__(self, work: Pass, device: str | None, batch_size: int, inbox: Path) -> None:
        self.work, self.batch_size, self.inbox = work, batch_size, inbox
        self.stages = [load_stage(facts.recipe, device) for facts in work.stages]

    def __call__(self, task: dict[str, bytes]) -> dict[str, bytes]:
        _require_shared(self.inbox)
        whole, frames = Outcome(), defaultdict(list)
        for outcome in outcomes(self.work, self.stages, pickle.loads(task["items"]), self.batch_size):
            whole.extend(outcome)
        for table, frame in whole.rows:
            frames[table].append(frame)
        shards = []
        for table, parts in frames.items():
            staged = ShardTable(self.inbox / uuid.uuid4().hex, table.layout)
            staged.append(pl.concat(parts))
            shards += [(table.folder, shard) for shard in staged.shards]
        return {"result": pickle.dumps((replace(whole, rows=[]), shards))}


@contextmanager
def ray_runner(address: str, store: Store, device: str | None) -> Iterator[RayRunner]:
    with ray_cluster(address, device) as cluster, partial_path(store.path.absolute()) as inbox:
        inbox.mkdir()
        yield RayRunner(cluster, store, device, inbox)
