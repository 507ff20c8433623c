"""Measuring what a forward pass holds on to for the backward pass, for any model."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from lookonce.train.examples import Example
from lookonce.train.packing import TOKEN_MULTIPLE
from lookonce.train.reader import Reader, Recompute

_TOKEN = 5  # any ordinary one will do


def held_bytes(reader: Reader, length: int, recompute: Recompute) -> np.ndarray:
    """Fixed, per source cell and per target cell, for prompts of up to this length. It takes three small passes."""
    reader.configure(recompute, sparse=False)  # a sparse layer may turn dense as it learns
    long = TOKEN_MULTIPLE * max(math.ceil(length / TOKEN_MULTIPLE), 2)  # whole multiples need no filler
    sizes = [(long, 1), (long, 2), (TOKEN_MULTIPLE, 1)]
    probes = [reader.probe(np.full(tokens, _TOKEN), size) for tokens, size in sizes]
    cells = [(1, *reader.cells(probe)) for probe in probes]
    return np.linalg.solve(cells, [_held_by_pass(reader, probe) for probe in probes]).clip(min=0)


def _held_by_pass(reader: Reader, examples: Sequence[Example]) -> int:
    """Weak references tell storages apart without keeping them, so the probe itself takes little memory."""
    saved: dict[StorageWeakRef, int] = {}

    def note(tensor: Tensor) -> None:
        saved[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda _: torch.empty(0)):
        reader(examples, 0)
    weights = {StorageWeakRef(weight.untyped_storage()) for weight in reader.parameters()}
    return sum(size for storage, size in saved.items() if storage not in weights)
