"""Roughly how long jobs will take, from their arithmetic and this device's rate of matrix products."""

import time
from functools import cache

from lookonce.store.errors import LookonceError
from lookonce.store.hardware import choose_hardware, import_torch
from lookonce.train.examples import total_steps
from lookonce.train.settings import TrainSettings
from lookonce.train.tokenizing import reader_source

# Shares of a model's weights that each token passes through, and an answer's usual length.
_PER_PROMPT_TOKEN, _PER_ANSWER_TOKEN, _ANSWER_TOKENS = 0.35, 0.5, 6
_SHARE_OF_PEAK = {"cpu": 0.5, "cuda": 0.1}  # a GPU's short steps are bound by kernel launches


def operations_per_second(device: str | None) -> float:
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


@cache
def _weights(model: str) -> int:
    from lookonce.train.models import count_weights

    try:
        return count_weights(source := reader_source(model), source.description())
    except LookonceError:
        return 0  # its runs will fail at once, and say why


def passes(settings: TrainSettings, trained: int, tested: int) -> int:
    """In forward passes over one question."""
    return 3 * total_steps(trained, settings) * settings.batch_size + tested


def reader_operations(settings: TrainSettings, tokens: float, trained: int, tested: int, candidates: int) -> float:
    prompt, answer = _PER_PROMPT_TOKEN * tokens, _PER_ANSWER_TOKEN * _ANSWER_TOKENS
    shares = (prompt + answer) * passes(settings, trained, tested) + answer * tested * (candidates - 1)
    return 2 * _weights(settings.model) * shares


def duration_text(seconds: float) -> str:
    return f"{seconds / 3600:,.1f} hours" if seconds >= 5400 else f"{max(seconds / 60, 1):.0f} min"
