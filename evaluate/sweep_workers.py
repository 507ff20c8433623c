"""Where a sweep's jobs run: in this process, in a process for each device, or on Ray."""

import json
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from subprocess import DEVNULL, PIPE
from typing import Any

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


class _Process:
    """It does job after job, since loading the libraries can take as long as a run. If it dies, another is started."""

    def __init__(self, device: str, environment: dict[str, str]) -> None:
        command = [sys.executable, "-P", "-m", "lookonce.evaluate.sweep_job", device]
        self.start = partial(subprocess.Popen, command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)
        self.running: Any = self.start()

    def attempt(self, job: Job) -> str | None:
        if self.running.poll() is not None:
            self.running.communicate()
            self.running = self.start()
        with suppress(BrokenPipeError):
            self.running.stdin.write(pickle.dumps(job).hex().encode() + b"\n")
            self.running.stdin.flush()
        if reply := self.running.stdout.readline():
            return json.loads(reply)
        return f"Its process ended with status {self.running.wait()}, perhaps for lack of memory."


def _in_processes(devices: Sequence[str], jobs: Sequence[Job]) -> Outcomes:
    devices = devices[: len(jobs)]
    threads = max(import_torch().get_num_threads() // len(devices), 1)
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "LOCAL_WORLD_SIZE": str(len(devices))}
    processes, free = [_Process(device, environment) for device in devices], SimpleQueue[_Process]()
    for process in processes:
        free.put(process)

    def run(job: Job) -> tuple[Job, str | None]:
        try:
            return job, (process := free.get()).attempt(job)
        finally:
            free.put(process)

    pool = ThreadPoolExecutor(len(devices))
    try:
        yield from (future.result() for future in as_completed([pool.submit(run, job) for job in jobs]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for process in processes:
            process.running.terminate()  # a run in progress saves a checkpoint first
        pool.shutdown()
        for process in processes:
            process.running.communicate()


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
