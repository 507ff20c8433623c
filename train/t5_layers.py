"""T5's layers as plain functions of transformers' weights, each small enough for torch.compile to reuse across layers.

The residual stream is packed ([tokens, width]) and in fp32. Matrix products run in `Style.dtype`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lookonce.train.dropout import Noise, zero_some
from lookonce.train.packing import Grid
from lookonce.train.sparse_relu import relu_network

Weights = dict[str, Tensor]
Noises = Sequence[Noise | None]
ACTIVATIONS = ("relu", "gelu_new")


class Style(NamedTuple):
    heads: int
    epsilon: float
    activation: str
    dtype: torch.dtype
    keep_scale: float  # 1 / (1 - dropout rate)


def sublayer_weights(sublayer: nn.Module) -> Weights:
    """By transformers' short names: layer_norm, then q, k, v and o, or wi (wi_0 and wi_1 if gated) and wo."""
    weights: Weights = {name.split(".")[-2]: weight for name, weight in sublayer.named_parameters()}
    weights.pop("relative_attention_bias", None)
    return weights


def norm(states: Tensor, weight: Tensor, style: Style) -> Tensor:
    return F.rms_norm(states, weight.shape, weight, style.epsilon).to(style.dtype)


def _linear(states: Tensor, weight: Tensor) -> Tensor:
    return F.linear(states, weight.to(states.dtype))


def _add_branch(states: Tensor, branch: Tensor, noise: Noise | None, style: Style) -> Tensor:
    """Each branch has two dropouts, with only linear maps between them, so both scales are applied here."""
    return torch.add(states, zero_some(branch, noise).float(), alpha=style.keep_scale**2)


def _attention_weights(scores: Tensor, bias: Tensor, noise: Noise | None) -> Tensor:
    return zero_some((scores.float() + bias).softmax(-1).to(scores.dtype), noise)


def _heads(states: Tensor, weights: Weights, grid: Grid | None, style: Style) -> list[Tensor]:
    """Queries, keys and values as [batch, heads, length, head width]. Without a grid, each row has one token."""
    normed = norm(states, weights["layer_norm"], style)
    packed = (_linear(normed, weights[name]).unflatten(1, (style.heads, -1)) for name in "qkv")
    return [(grid.pad(part) if grid else part[:, None]).transpose(1, 2) for part in packed]


def self_attention(states: Tensor, weights: Weights, grid: Grid, bias: Tensor, noises: Noises, style: Style) -> Tensor:
    queries, keys, values = _heads(states, weights, grid, style)
    mixed = _attention_weights(queries @ keys.mT, bias, noises[0]) @ values
    return _add_branch(states, _linear(grid.pack(mixed.transpose(1, 2)).flatten(1), weights["o"]), noises[1], style)


def self_attention_step(states: Tensor, weights: Weights, past: list[Tensor], bias: Tensor, style: Style) -> Tensor:
    """For decoding one token per row. It appends the new keys and values to `past`."""
    queries, *new = _heads(states, weights, None, style)
    past[:] = [torch.cat(pair, dim=2) for pair in zip(past, new, strict=True)] if past else new
    mixed = _attention_weights(queries @ past[0].mT, bias, None) @ past[1]
    return _add_branch(states, _linear(mixed.flatten(1), weights["o"]), None, style)


def cross_attention(
    states: Tensor, weights: Weights, grid: Grid | None, memory: Tensor, bias: Tensor, noises: Noises, style: Style
) -> Tensor:
    """Answers are far shorter than prompts, so the key and value projections move to the answer's side.

    q·(Wk m) = (Wk' q)·m, and the weighted sum of Wv m is Wv of the weighted sum. `memory` is never projected.
    Without a grid, each prompt has as many rows of `states` as the others.
    """
    key_maps, value_maps = (weights[name].to(style.dtype).unflatten(0, (style.heads, -1)) for name in "kv")
    queries = _linear(norm(states, weights["layer_norm"], style), weights["q"]).unflatten(1, (style.heads, -1))
    probes = (queries.transpose(0, 1) @ key_maps).transpose(0, 1)  # [tokens, heads, width]
    probes = grid.pad(probes).flatten(1, 2) if grid else probes.reshape(len(memory), -1, memory.shape[2])
    found = _attention_weights(probes @ memory.mT, bias, noises[0]) @ memory
    found = grid.pack(found.unflatten(1, (-1, style.heads))) if grid else found.view(len(states), style.heads, -1)
    mixed = (found.transpose(0, 1) @ value_maps.mT).transpose(0, 1).flatten(1)
    return _add_branch(states, _linear(mixed, weights["o"]), noises[1], style)


def feed_forward(states: Tensor, weights: Weights, noises: Noises, style: Style) -> Tensor:
    normed = norm(states, weights["layer_norm"], style)
    hidden = _linear(normed, weights["wi"] if "wi" in weights else weights["wi_0"])
    hidden = F.relu(hidden) if style.activation == "relu" else F.gelu(hidden, approximate="tanh")
    if "wi_1" in weights:
        hidden = hidden * _linear(normed, weights["wi_1"])
    return _add_branch(states, _linear(zero_some(hidden, noises[0]), weights["wo"]), noises[1], style)


def sparse_feed_forward(states: Tensor, weights: Weights, noises: Noises, style: Style) -> Tensor:
    branch = relu_network(norm(states, weights["layer_norm"], style), weights["wi"], weights["wo"], noises[0])
    return _add_branch(states, branch, noises[1], style)
