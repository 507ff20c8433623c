"""OSCAR's captioning BERT (Li et al. 2020).

Tags and regions never attend to the caption, so they are encoded once, and each step reads two positions.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lookonce.precompute.checkpoint_files import Checkpoint

FIRST_TAG_POSITION = 40
Pair = tuple[Tensor, Tensor]  # a weight and a bias, or keys and values


class _Layer(NamedTuple):
    query_key_value: Pair
    mix: Pair
    mix_norm: Pair
    widen: Pair
    narrow: Pair
    norm: Pair


@dataclass
class Memory:
    """Keys and values for each layer."""

    mask: Tensor  # [images, 1, 1, context]: added to the scores
    context: list[Pair]  # [images, heads, context, head width], shared by an image's beams
    written: list[Pair] = field(default_factory=list)  # [images, heads, beams, tokens, head width]

    def follow(self, images: Tensor, parents: Tensor) -> None:
        """Keeps these images, with each beam continuing its parent. `parents` is [images, beams]."""
        if len(images) < len(self.mask):
            self.mask, self.context = (
                self.mask[images],
                [(keys[images], values[images]) for keys, values in self.context],
            )
        self.written = [
            (keys[images[:, None], :, parents].transpose(1, 2), values[images[:, None], :, parents].transpose(1, 2))
            for keys, values in self.written
        ]


class Network:
    def __init__(self, checkpoint: Checkpoint, config: dict[str, Any], device: str, dtype: torch.dtype) -> None:
        self.device, self.dtype = torch.device(device), dtype
        self.heads, self.epsilon = config["num_attention_heads"], config.get("layer_norm_eps", 1e-12)
        width, inner = config["hidden_size"], config["intermediate_size"]

        def linear(name: str, outputs: int, inputs: int) -> Pair:
            weight, bias = checkpoint.take_linear(name, outputs, inputs)
            return weight.to(device, dtype), bias.to(device, dtype)

        def norm(name: str) -> Pair:
            weight, bias = checkpoint.take_linear(name, width)
            return weight.to(device), bias.to(device)

        def layer(at: str) -> _Layer:
            parts = [linear(f"{at}.attention.self.{name}", width, width) for name in ("query", "key", "value")]
            return _Layer(
                (torch.cat([weight for weight, _ in parts]), torch.cat([bias for _, bias in parts])),
                linear(f"{at}.attention.output.dense", width, width),
                norm(f"{at}.attention.output.LayerNorm"),
                linear(f"{at}.intermediate.dense", inner, width),
                linear(f"{at}.output.dense", width, inner),
                norm(f"{at}.output.LayerNorm"),
            )

        self.words, self.positions, self.segments = (
            checkpoint.take(f"bert.embeddings.{name}_embeddings.weight", None, width).to(device)
            for name in ("word", "position", "token_type")
        )
        self.text_norm = norm("bert.embeddings.LayerNorm")
        self.regions = linear("bert.img_embedding", width, config["img_feature_dim"])
        self.region_norm = norm("bert.LayerNorm") if config.get("use_img_layernorm") else None
        self.region_epsilon = config.get("img_layer_norm_eps", 1e-12)
        self.layers = [layer(f"bert.encoder.layer.{number}") for number in range(config["num_hidden_layers"])]
        self.head = linear("cls.predictions.transform.dense", width, width)
        self.head_norm = norm("cls.predictions.transform.LayerNorm")
        self.output = checkpoint.take("cls.predictions.decoder.weight", len(self.words), width).to(device, dtype)
        self.output_bias = checkpoint.take("cls.predictions.bias", len(self.words)).to(device)

    def encode(self, tags: list[list[int]], regions: list[Tensor]) -> Memory:
        """The context is packed, [tokens, width], except where attention needs it padded."""
        seen = self._linear(torch.cat(regions).to(self.device), self.regions).float()
        if self.region_norm:
            seen = F.layer_norm(seen, seen.shape[-1:], *self.region_norm, self.region_epsilon)
        tokens = torch.tensor([token for row in tags for token in row], dtype=torch.long, device=self.device)
        places = tokens.new_tensor([FIRST_TAG_POSITION + place for row in tags for place in range(len(row))])
        parts = zip(
            self._embed(tokens, places, 1).split([*map(len, tags)]), seen.split([*map(len, regions)]), strict=True
        )
        rows = [torch.cat(pair) for pair in parts]
        lengths = tokens.new_tensor([len(row) for row in rows])
        is_real = torch.arange(max(1, *map(len, rows)), device=self.device) < lengths[:, None]
        real_cells = is_real.flatten().nonzero()[:, 0]
        states, memory = torch.cat(rows), Memory(torch.where(is_real, 0.0, -1e4)[:, None, None], [])
        for layer in self.layers:
            packed = self._linear(states, layer.query_key_value)
            padded = packed.new_zeros(is_real.numel(), packed.shape[1]).index_copy_(0, real_cells, packed)
            queries, keys, values = (
                padded.unflatten(0, is_real.shape).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            )
            memory.context.append((keys.contiguous(), values.contiguous()))
            if layer is not self.layers[-1]:
                mixed = F.scaled_dot_product_attention(queries, keys, values, memory.mask.to(self.dtype))
                states = self._finish(states, mixed.transpose(1, 2).flatten(2).flatten(0, 1)[real_cells], layer)
        return memory

    def step(self, tokens: Tensor, position: int, memory: Memory) -> Tensor:
        """`tokens` is [images, beams, 2]: the newest token, then [MASK]. Gives the log-chances of what [MASK] hides."""
        states = self._embed(tokens, torch.arange(position, position + 2, device=self.device), 0)
        own_mask = states.new_zeros(2, position + 2)
        own_mask[0, -1] = -torch.inf
        written = []
        for number, layer in enumerate(self.layers):
            parts = self._linear(states, layer.query_key_value).unflatten(3, (3, self.heads, -1))
            queries, keys, values = parts.permute(3, 0, 4, 1, 2, 5)
            if memory.written:
                keys, values = (torch.cat(pair, 3) for pair in zip(memory.written[number], (keys, values), strict=True))
            written.append((keys[..., :-1, :], values[..., :-1, :]))
            queries, (seen_keys, seen_values) = queries * queries.shape[-1] ** -0.5, memory.context[number]
            seen_scores = (queries.flatten(2, 3) @ seen_keys.mT + memory.mask).unflatten(2, tokens.shape[1:])
            shares = torch.cat([queries @ keys.mT + own_mask, seen_scores], -1).softmax(-1).to(self.dtype)
            own_shares, seen_shares = shares.tensor_split([position + 2], -1)
            mixed = own_shares @ values + (seen_shares.flatten(2, 3) @ seen_values).view(queries.shape)
            kept = slice(1 if layer is self.layers[-1] else 0, None)
            states = self._finish(states[:, :, kept], mixed.permute(0, 2, 3, 1, 4)[:, :, kept].flatten(3), layer)
        memory.written = written
        hidden = self._norm(F.gelu(self._linear(states[:, :, 0], self.head)).float(), self.head_norm)
        return (F.linear(hidden.to(self.dtype), self.output) + self.output_bias).log_softmax(-1)

    def _embed(self, tokens: Tensor, positions: Tensor, segment: int) -> Tensor:
        return self._norm(self.words[tokens] + self.positions[positions] + self.segments[segment], self.text_norm)

    def _finish(self, states: Tensor, mixed: Tensor, layer: _Layer) -> Tensor:
        states = self._norm(states + self._linear(mixed, layer.mix), layer.mix_norm)
        return self._norm(states + self._linear(F.gelu(self._linear(states, layer.widen)), layer.narrow), layer.norm)

    def _linear(self, states: Tensor, weights: Pair) -> Tensor:
        return F.linear(states.to(self.dtype), *weights)

    def _norm(self, states: Tensor, weights: Pair) -> Tensor:
        return F.layer_norm(states, states.shape[-1:], *weights, self.epsilon)
