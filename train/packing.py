"""A batch as the fast T5 reads it: tokens end to end without padding, and each question's answers as a tree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lookonce.train.examples import Example

# Matrix libraries build a kernel for each shape that they meet, so there should be few.
TOKEN_MULTIPLE = 16
_PROMPT_STEP, _FEWEST_NODES = 32, 8


class Grid(NamedTuple):
    """Moves rows between the packed form [tokens, ...] and attention's padded form [batch, length, ...]."""

    token_of_cell: Tensor  # [batch, length]
    cell_is_real: Tensor
    cell_of_token: Tensor  # [tokens]
    token_is_real: Tensor

    def pad(self, packed: Tensor) -> Tensor:
        moves = (self.token_of_cell.flatten(), self.cell_of_token, self.token_is_real)
        return _MoveRows.apply(packed, *moves).unflatten(0, self.token_of_cell.shape)

    def pack(self, padded: Tensor) -> Tensor:
        moves = (self.cell_of_token, self.token_of_cell.flatten(), self.cell_is_real.flatten())
        return _MoveRows.apply(padded.flatten(0, 1), *moves)


class _MoveRows(torch.autograd.Function):
    """A gather whose gradient is a gather too, where autograd would scatter. No real row is taken twice.

    Filler rows hold copies of row 0. Attention masks them and the loss ignores them, so they get no gradient.
    """

    @staticmethod
    def forward(ctx: Any, rows: Tensor, take: Tensor, take_back: Tensor, is_real: Tensor) -> Tensor:
        ctx.save_for_backward(take_back, is_real)
        return rows.index_select(0, take)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        take_back, is_real = ctx.saved_tensors
        rows = gradient.index_select(0, take_back)
        return rows * is_real.to(rows.dtype).view(-1, *[1] * (rows.ndim - 1)), None, None, None


def _upload(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def pack_tokens(
    rows: Sequence[Sequence[int] | np.ndarray], device: torch.device, width: int | None = None
) -> tuple[Tensor, Grid]:
    """With a `width`, every shape follows from it and the number of rows alone."""
    lengths = np.array([len(row) for row in rows])
    count = int(lengths.sum())
    filler = (0, len(rows) * width - count if width else -count % TOKEN_MULTIPLE)
    cell_is_real = np.arange(width or lengths.max()) < lengths[:, None]
    token_of_cell = np.zeros(cell_is_real.shape, np.int64)
    token_of_cell[cell_is_real] = np.arange(count)
    parts = (
        token_of_cell,
        cell_is_real,
        np.pad(np.flatnonzero(cell_is_real), filler),
        np.pad(np.ones(count, bool), filler),
    )
    tokens = np.pad(np.concatenate(rows).astype(np.int64), filler)
    return _upload(tokens, device), Grid(*(_upload(part, device) for part in parts))


class AnswerTrees(NamedTuple):
    """A node is a prefix of one or more of a question's answers, and is decoded once for all of them."""

    tokens: Tensor  # packed: the token that each node reads
    grid: Grid
    depths: Tensor  # [batch, nodes]
    sees: Tensor  # [batch, nodes, nodes]: itself and its ancestors
    # One entry per token of each answer: the node that predicts it, the token, and the answer's weight.
    nodes: Tensor
    labels: Tensor
    weights: Tensor


class PackedBatch(NamedTuple):
    tokens: Tensor
    grid: Grid
    trees: AnswerTrees


def pack_batch(examples: Sequence[Example], start_token: int, device: torch.device, few_shapes: bool) -> PackedBatch:
    """`few_shapes` adds filler, so that a whole run meets only a handful of shapes."""
    sources = [example.source for example in examples]
    width = _round_up(max(map(len, sources)), _PROMPT_STEP) if few_shapes else None
    return PackedBatch(*pack_tokens(sources, device, width), _pack_answers(examples, start_token, device, few_shapes))


def _round_up(count: int, multiple: int) -> int:
    return count + -count % multiple


def _pack_answers(examples: Sequence[Example], start_token: int, device: torch.device, few_shapes: bool) -> AnswerTrees:
    trees: list[dict[tuple[int, ...], int]] = []
    nodes, labels, weights, offset = list[int](), list[int](), list[float](), 0
    for example in examples:
        tree: dict[tuple[int, ...], int] = {}
        for target, weight in zip(example.targets, example.weights, strict=True):
            nodes += [offset + tree.setdefault(target[:depth], len(tree)) for depth in range(len(target))]
            labels += target
            weights += [weight] * len(target)
        trees.append(tree)
        offset += len(tree)

    width, filler = max(map(len, trees)), (0, 0)
    if few_shapes:
        width = max(1 << (width - 1).bit_length(), _FEWEST_NODES)
        filler = (0, _round_up(len(nodes), 2 * len(trees) * width) - len(nodes))
    depths, sees = np.zeros((len(trees), width), np.int64), np.zeros((len(trees), width, width), bool)
    sees[:, :, 0] = True
    for row, tree in enumerate(trees):
        for prefix, node in tree.items():
            depths[row, node] = len(prefix)
            sees[row, node] = sees[row, tree[prefix[:-1]]]
            sees[row, node, node] = True
    rows = [[prefix[-1] if prefix else start_token for prefix in tree] for tree in trees]
    tokens, grid = pack_tokens(rows, device, width if few_shapes else None)
    arrays = (depths, sees, *(np.pad(entries, filler) for entries in (nodes, labels, np.array(weights, np.float32))))
    return AnswerTrees(tokens, grid, *(_upload(array, device) for array in arrays))
