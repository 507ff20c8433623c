"""Where a sweep's jobs run: in this process, in a process for each device, or on Ray."""

import os
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

import msgspec

from lookonce.evaluate.sweep_job import Job, attempt
from lookonce.store.errors import first_line
from lookonce.store.hardware import import_torch
from lookonce.store.ray_cluster import Cluster, ray_cluster

Outcomes = Generator[tuple[Job, str | None]]  # each job as it ends, and why it failed


@dataclass(frozen=True)
class Workers:
    count: int
    run: Callable[[Sequence[Job]], Outcomes]


@contextmanager
def workers_for(devices: Sequence[str], ray: str | None) -> Iterator[Workers]:
    device = next(iter(devices), None)
    if ray:
        with ray_cluster(ray, device) as cluster:
            yield Workers(cluster.workers, partial(_on_ray, cluster, device))
        return
    devices = devices or [f"cuda:{number}" for number in range(import_torch().cuda.device_count())]
    if len(devices) > 1:
        yield Workers(len(devices), partial(_in_processes, devices))
    else:
        yield Workers(1, lambda jobs: ((job, attempt(job, device)) for job in jobs))


def _in_processes(devices: Sequence[str], jobs: Sequence[Job]) -> Outcomes:
    free: SimpleQueue[str] = SimpleQueue()
    for device in devices:
        free.put(device)
    threads = max(import_torch().get_num_threads() // len(devices), 1)
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "LOCAL_WORLD_SIZE": str(len(devices))}

    def run(job: Job) -> tuple[Job, str | None]:
        command = [sys.executable, "-P", "-m", "lookonce.evaluate.sweep_job", device := free.get()]
        try:
            done = subprocess.run(command, input=msgspec.json.encode(job), stderr=subprocess.PIPE, env=environment)
        finally:
            free.put(device)
        if done.returncode < 0:
            return job, f"Its process was killed by signal {-done.returncode}, perhaps for lack of memory."
        return job, done.stderr.decode(errors="replace").strip().splitlines()[-1] if done.returncode else None

    pool = ThreadPoolExecutor(len(devices))
    try:
        yield from (future.result() for future in as_completed([pool.submit(run, job) for job in jobs]))
    finally:
        pool.shutdown(cancel_futures=True)


def _on_ray(cluster: Cluster, device: str | None, jobs: Sequence[Job]) -> Outcomes:
    # With max_calls each process ends after its run, and so frees its memory. One that dies is retried, and resumes.
    task = cluster.ray.remote(**cluster.needs, max_calls=1)(attempt)
    waiting = {task.remote(job, device): job for job in jobs}
    while waiting:
        [ended], _ = cluster.ray.wait(list(waiting))
        try:
            reason = cluster.ray.get(ended)
        except cluster.ray.exceptions.RayError as error:
            reason = f"Ray lost it ({first_line(error)})."
        yield waiting.pop(ended), reason
