"""Whole training steps as CUDA graphs. A step's thousands of small kernels take longer to launch than to run."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lookonce.train.dropout import seed_device
from lookonce.train.examples import Example
from lookonce.train.fast_t5 import FastT5
from lookonce.train.packing import PackedBatch
from lookonce.train.stepping import pass_seed


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class StepGraphs:
    """`take_step` for one process and whole batches. A shape is run as it is once, and recorded when it comes again.

    Both ways run the same kernels with the same dropout, so a resumed run need not know which was taken.
    """

    def __init__(self, reader: FastT5, optimizer: torch.optim.Optimizer) -> None:
        self.reader, self.optimizer, self.device = reader, optimizer, reader.model.device
        self.rate = torch.zeros((), device=self.device)
        self.recordings: dict[tuple[torch.Size, ...], _Recording | None] = {}
        # Graphs run one at a time and leave nothing behind but the loss, so they can all work in the same memory.
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(self.device)

    def take_step(self, batch: Sequence[Example], seed: Sequence[int]) -> Tensor:
        packed = self.reader.pack(batch, few_shapes=True)
        packed.trees.weights.div_(sum(example.expected_tokens for example in batch))
        inputs = _tensors(packed)
        shapes = tuple(tensor.shape for tensor in inputs)
        self.rate.fill_(self.optimizer.param_groups[0]["lr"])
        seed_device(pass_seed(seed), self.device)
        if shapes not in self.recordings:
            self.recordings[shapes] = None
            return self._step(packed, recording=False)
        with torch.cuda.device(self.device):
            if not (recording := self.recordings[shapes]):
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, self.pool, self.stream):
                    recording = self.recordings[shapes] = _Recording(graph, inputs, self._step(packed, recording=True))
                seed_device(pass_seed(seed), self.device)
            for recorded, new in zip(recording.inputs, inputs, strict=True):
                recorded.copy_(new)
            recording.graph.replay()
        return recording.loss.clone()

    def _step(self, packed: PackedBatch, recording: bool) -> Tensor:
        loss = self.reader.packed_loss(packed, 0)
        loss.backward()
        group = self.optimizer.param_groups[0]
        usual = {name: group[name] for name in ("lr", "capturable")}
        group.update(lr=self.rate, capturable=recording)  # a number would be frozen into the graph
        self.optimizer.step()
        group.update(usual)
        self.optimizer.zero_grad()
        return loss.detach()


def _tensors(nested: Tensor | tuple) -> list[Tensor]:
    return [nested] if isinstance(nested, Tensor) else [tensor for part in nested for tensor in _tensors(part)]
