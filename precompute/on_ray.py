"""Running a pass on Ray Data. Workers write shards to a hidden folder of the store, and the driver moves them in.

Only the driver changes what readers see, so work that Ray repeats, or that outlives its driver, does no harm.
"""

import logging
import os
import pickle
import socket
import uuid
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import polars as pl

from lookonce.precompute.recipes import Recipe
from lookonce.precompute.running import Outcome, Pass, compact_now_and_then, outcomes
from lookonce.precompute.stages import StageFacts, load_stage
from lookonce.store.disk import partial_path
from lookonce.store.errors import LookonceError, first_line
from lookonce.store.messages import say
from lookonce.store.reading import Store
from lookonce.store.shards import ShardTable, is_intact

_MOST_CORES_PER_WORKER = 8
# On a GPU a task has several batches, so that decoding overlaps the model.
_GPU_BATCHES_PER_TASK = 4


class RayRunner:
    def __init__(self, ray: Any, store: Store, device: str | None, inbox: Path) -> None:
        self.ray, self.store, self.device, self.inbox = ray, store, device, inbox
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus, cores = (
            int(sum(node.get("GPU", 0) for node in nodes)),
            [int(node["CPU"]) for node in nodes if node.get("CPU")],
        )
        if not cores:
            raise LookonceError("The Ray cluster has no node with processors to spare. Add a worker node.")
        if gpus and device != "cpu":
            self.workers, self.needs = gpus, {"num_gpus": 1, "num_cpus": 1}
        else:
            each = min(*cores, _MOST_CORES_PER_WORKER)
            self.workers, self.needs = sum(count // each for count in cores), {"num_cpus": each}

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
def loopback_only() -> Iterator[None]:
    """For starting Ray on this machine, so that it listens on loopback and reports to nobody.

    Even with reporting off, its head asks cloud metadata services where it runs. A proxy that refuses stops that.
    """
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{unused.getsockname()[1]}"
        settings = {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": nowhere,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # it applies on Linux too
            "http_proxy": nowhere,
            "no_proxy": "127.0.0.1,localhost",
        }
        with patch.dict(os.environ, settings):
            yield


@contextmanager
def ray_runner(address: str, store: Store, device: str | None) -> Iterator[RayRunner]:
    """A connection that the caller has already made is used, and left open."""
    with (
        loopback_only() if address == "local" else nullcontext(),
        _connected(address) as ray,
        partial_path(store.path.absolute()) as inbox,
    ):
        inbox.mkdir()
        yield RayRunner(ray, store, device, inbox)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    try:
        import ray
        import ray.data
    except ImportError:
        raise LookonceError("--ray needs Ray. Install it with: pip install 'lookonce[ray]'") from None
    is_ours = not ray.is_initialized()
    try:
        if is_ours:
            local = {"include_dashboard": False} if address == "local" else {}
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise LookonceError(
            f"--ray {address} cannot be reached ({first_line(error)}). Check it, or use 'local'."
        ) from None
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    ray.data.DataContext.get_current().enable_progress_bars = False
    try:
        yield ray
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        while not isinstance(cause, LookonceError | OSError) and cause.__cause__:
            cause = cause.__cause__
        if isinstance(cause, LookonceError | OSError):
            raise cause from None
        last_line = str(error).strip().splitlines()[-1]
        raise LookonceError(
            f"Ray could not finish ({last_line}). Finished work is saved: repeat the command."
        ) from None
    finally:
        if is_ours:
            ray.shutdown()
