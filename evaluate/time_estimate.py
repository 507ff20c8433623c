"""Roughly how long jobs will take, from their arithmetic and this device's rate of matrix products."""

import time
from collections.abc import Sequence
from functools import cache

import polars as pl

from lookonce.evaluate.sweep_job import Job
from lookonce.store.errors import LookonceError
from lookonce.store.hardware import choose_hardware, import_torch
from lookonce.train.examples import total_steps
from lookonce.train.tokenizing import reader_source

# Shares of a model's weights that each token passes through, and an answer's usual length.
_PER_PROMPT_TOKEN, _PER_ANSWER_TOKEN, _ANSWER_TOKENS = 0.35, 0.5, 6
_SHARE_OF_PEAK = {"cpu": 0.5, "cuda": 0.1}  # a GPU's short steps are bound by kernel launches


def _operations_per_second(device: str | None) -> float:
    torch = import_torch()
    hardware = choose_hardware(torch, device, None)
    kind = torch.device(hardware.device).type
    size, dtype = 1024 if kind == "cpu" else 4096, torch.bfloat16 if hardware.precision == "bf16" else torch.float32
    matrix, times = torch.randn(size, size, device=hardware.device, dtype=dtype), []
    for _ in range(5):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times) * _SHARE_OF_PEAK.get(kind, 0.1)


def estimate_seconds(jobs: Sequence[Job], device: str | None) -> float:
    rate = _operations_per_second(device)
    from lookonce.train.models import count_weights

    @cache
    def weights(model: str) -> int:
        try:
            return count_weights(source := reader_source(model), source.description())
        except LookonceError:
            return 0  # its runs will fail at once, and say why

    @cache
    def sizes(prompts: str) -> dict[str, tuple[int, float]]:
        rows = pl.scan_parquet(prompts, glob=False).group_by("split").agg(pl.len(), pl.col("tokens").list.len().mean())
        return {split: (count, tokens) for split, count, tokens in rows.collect().iter_rows()}

    total = 0.0
    for job in jobs:
        (trained, tokens), (tested, _) = (sizes(job.prompts)[split] for split in ("train", "test"))
        forward = 2 * weights(job.settings.model) * (_PER_PROMPT_TOKEN * tokens + _PER_ANSWER_TOKEN * _ANSWER_TOKENS)
        total += forward * (3 * total_steps(trained, job.settings) * job.settings.batch_size + tested * job.candidates)
    return total / rate


def duration_text(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 5400 else f"{max(seconds / 60, 1):.0f} min"
