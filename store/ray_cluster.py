"""Reaching a Ray cluster, and dividing it into workers. `precompute` and `sweep` share it."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from lookonce.store.errors import LookonceError, first_line

_MOST_CORES_PER_WORKER = 8


@dataclass(frozen=True)
class Cluster:
    ray: Any
    workers: int
    needs: dict[str, int]  # what one worker asks Ray for


@contextmanager
def ray_cluster(address: str, device: str | None) -> Iterator[Cluster]:
    """A worker for each GPU, or else for each few cores. The caller's own connection is used, and left open."""
    with loopback_only() if address == "local" else nullcontext(), _connected(address) as ray:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus = int(sum(node.get("GPU", 0) for node in nodes))
        if not (cores := [int(node["CPU"]) for node in nodes if node.get("CPU")]):
            raise LookonceError("The Ray cluster has no node with processors to spare. Add a worker node.")
        if gpus and device != "cpu":
            yield Cluster(ray, gpus, {"num_gpus": 1, "num_cpus": 1})
        else:
            each = min(*cores, _MOST_CORES_PER_WORKER)
            yield Cluster(ray, sum(count // each for count in cores), {"num_cpus": each})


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
