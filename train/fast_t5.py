"""T5 and Flan-T5 through our own forward pass, over transformers' weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts, noop_context_fn

from lookonce.store.hardware import Precision
from lookonce.train import t5_layers as layers
from lookonce.train.beams import Advance, beam_search
from lookonce.train.dropout import draw_noise, seed_device, zero_some
from lookonce.train.examples import Example
from lookonce.train.packing import Grid, PackedBatch, pack_batch, pack_tokens
from lookonce.train.reader import Batches, Candidate, Reader, Recompute, likeliest
from lookonce.train.t5_layers import Style, Weights

_MASKED = -1e9
_NO_NOISE = (None, None)
_FEWEST_SPARSE_TOKENS = 128  # fewer do not repay transposing the weights


@cache
def _compiled(sublayer: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return torch.compile(sublayer, fullgraph=True, dynamic=True)


def _keep_products() -> Any:
    return create_selective_checkpoint_contexts([torch.ops.aten.mm.default])


@dataclass
class _Pass:
    """One forward pass: its dropout, and how each sublayer is run."""

    style: Style
    rate: float = 0.0
    seed: int = 0
    recompute: Recompute = "nothing"
    compiled: bool = False
    sparse: bool = False
    draws: Iterator[int] = field(default_factory=count)

    def sublayer(
        self, function: Callable[..., Tensor], inner_shape: Sequence[int], states: Tensor, *arguments: Any
    ) -> Tensor:
        seed = (self.seed, next(self.draws))
        if function is layers.feed_forward and self.sparse and len(states) >= _FEWEST_SPARSE_TOKENS:
            function = layers.sparse_feed_forward
        elif self.compiled:
            function = _compiled(function)

        def run(states: Tensor) -> Tensor:
            shapes = [inner_shape, states.shape]
            noises = draw_noise(shapes, self.rate, seed, states.device) if self.rate else _NO_NOISE
            return function(states, *arguments, noises, self.style)

        if self.recompute == "nothing":
            return run(states)
        kept = _keep_products if self.recompute == "cheap" else noop_context_fn
        return checkpoint(
            run,
            states,
            use_reentrant=False,
            preserve_rng_state=states.device.type != "cpu",
            context_fn=kept,
            respect_saved_tensors_hooks=True,
        )

    def dropout(self, states: Tensor) -> Tensor:
        if not self.rate:
            return states
        [noise] = draw_noise([states.shape], self.rate, (self.seed, next(self.draws)), states.device)
        return zero_some(states, noise) * self.style.keep_scale


def _mask(visible: Tensor) -> Tensor:
    return torch.where(visible, 0.0, _MASKED)


class FastT5(Reader):
    can_compile = True
    can_recompute = ("cheap", "layers")

    @staticmethod
    def supports(model: Any) -> bool:
        return model.config.model_type == "t5" and model.config.dense_act_fn in layers.ACTIVATIONS

    def __init__(self, model: Any, precision: Precision) -> None:
        super().__init__(model, precision)
        self.config = model.config
        self.configure("nothing")

    def configure(self, recompute: Recompute, *, compiled: bool = False, sparse: bool = True) -> None:
        # Keeping the products means watching each operation, which a compiled layer does not allow.
        self.recompute, self.compiled, self.sparse = recompute, compiled and recompute != "cheap", sparse

    def cells(self, examples: Sequence[Example]) -> tuple[int, int]:
        return super().cells(examples)[0], sum(example.target_tokens for example in examples)

    def forward(self, examples: Sequence[Example], seed: int) -> Tensor:
        seed_device(seed, self.model.device)
        return self.packed_loss(self.pack(examples), seed)

    def pack(self, examples: Sequence[Example], few_shapes: bool = False) -> PackedBatch:
        return pack_batch(examples, self.config.decoder_start_token_id, self.model.device, few_shapes)

    def packed_loss(self, batch: PackedBatch, seed: int) -> Tensor:
        """On a GPU it reads nothing from the processor, the seed included, so a CUDA graph can record it."""
        return -self._token_log_chances(batch, seed) @ batch.trees.weights

    def log_chances(self, examples: Sequence[Example], seed: int = 0) -> Tensor:
        lengths = [len(target) for example in examples for target in example.targets]
        seed_device(seed, self.model.device)
        return torch.stack([part.sum() for part in self._token_log_chances(self.pack(examples), seed).split(lengths)])

    def _token_log_chances(self, batch: PackedBatch, seed: int) -> Tensor:
        rate, (tokens, grid, trees) = self.config.dropout_rate if self.training else 0.0, batch
        # torch.compile would build a separate kernel for a dimension of size 1.
        compiled = self.compiled and min(trees.depths.shape) > 1
        run = _Pass(self._style(rate), rate, seed, self.recompute, compiled, self._is_sparse())

        # One lookup, because each gives a dense gradient the size of the vocabulary.
        embedded = run.dropout(self.model.shared(torch.cat([tokens, trees.tokens])))
        sources, states = embedded.split([len(tokens), len(trees.tokens)])
        memory = self._encode(sources, grid, self._weights(self.model.encoder), run)

        distances = trees.depths[:, None, :] - trees.depths[:, :, None]
        bias = self._position_bias(self.model.decoder, distances) + _mask(trees.sees)[:, None]
        memory_bias = _mask(grid.cell_is_real)[:, None]
        cross_shape = (len(memory), trees.depths.shape[1] * self.config.num_heads, memory.shape[1])
        for own, cross, dense in self._weights(self.model.decoder):
            states = run.sublayer(layers.self_attention, bias.shape, states, own, trees.grid, bias)
            states = run.sublayer(layers.cross_attention, cross_shape, states, cross, trees.grid, memory, memory_bias)
            states = run.sublayer(layers.feed_forward, (len(states), self.config.d_ff), states, dense)
        log_chances = self._logits(states, self.model.lm_head.weight, run).log_softmax(-1, dtype=torch.float32)
        return log_chances[trees.nodes, trees.labels]

    def answer(self, batches: Batches, max_tokens: int) -> Iterator[list[list[int]]]:
        return likeliest(self.candidates(batches, 1, max_tokens))

    @torch.inference_mode()
    def candidates(self, batches: Batches, count: int, max_tokens: int) -> Iterator[list[list[Candidate]]]:
        encoder, decoder = (self._weights(stack, cast=True) for stack in (self.model.encoder, self.model.decoder))
        head, run = self.model.lm_head.weight.to(self.dtype), _Pass(self._style(0.0), sparse=self._is_sparse())
        for sources in batches:
            tokens, grid = pack_tokens(sources, self.model.device)
            memory = self._encode(self.model.shared(tokens), grid, encoder, run)
            advance = self._decoder(memory, _mask(grid.cell_is_real)[:, None], decoder, head, run)
            rows = torch.arange(len(memory), device=memory.device)
            first = advance(rows, rows, torch.full_like(rows, self.config.decoder_start_token_id))
            yield beam_search(first, advance, count, max_tokens, self.config.eos_token_id)

    def _encode(self, states: Tensor, grid: Grid, blocks: list[list[Weights]], run: _Pass) -> Tensor:
        positions = torch.arange(grid.cell_is_real.shape[1], device=states.device)
        bias = self._position_bias(self.model.encoder, (positions - positions[:, None])[None])
        bias = bias + _mask(grid.cell_is_real)[:, None, None]
        for own, dense in blocks:
            states = run.sublayer(layers.self_attention, bias.shape, states, own, grid, bias)
            states = run.sublayer(layers.feed_forward, (len(states), self.config.d_ff), states, dense)
        return grid.pad(run.dropout(layers.norm(states, self.model.encoder.final_layer_norm.weight, run.style)))

    def _decoder(
        self, memory: Tensor, memory_bias: Tensor, blocks: list[list[Weights]], head: Tensor, run: _Pass
    ) -> Advance:
        """A prompt's beams share its one copy of `memory`."""
        pasts: list[list[Tensor]] = [[] for _ in blocks]
        steps = count()

        def advance(going: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
            nonlocal memory, memory_bias
            if len(going) < len(memory):
                memory, memory_bias = memory.index_select(0, going), memory_bias.index_select(0, going)
            distances = torch.arange(-next(steps), 1, device=tokens.device)[None, None]
            states, bias = self.model.shared(tokens), self._position_bias(self.model.decoder, distances)
            for (own, cross, dense), past in zip(blocks, pasts, strict=True):
                past[:] = [part.index_select(0, parents) for part in past]
                states = layers.self_attention_step(states, own, past, bias, run.style)
                states = layers.cross_attention(states, cross, None, memory, memory_bias, _NO_NOISE, run.style)
                states = layers.feed_forward(states, dense, _NO_NOISE, run.style)
            return self._logits(states, head, run)

        return advance

    def _logits(self, states: Tensor, head: Tensor, run: _Pass) -> Tensor:
        weight = self.model.decoder.final_layer_norm.weight
        if self.config.scale_decoder_outputs:
            weight = weight * self.config.d_model**-0.5
        return F.linear(run.dropout(layers.norm(states, weight, run.style)), head.to(self.dtype))

    def _position_bias(self, stack: Any, distances: Tensor) -> Tensor:
        """From key position minus query position, [batch, queries, keys], to [batch, heads, queries, keys]."""
        attention = stack.block[0].layer[0].SelfAttention
        buckets = attention._relative_position_bucket(
            distances,
            bidirectional=not attention.is_decoder,
            num_buckets=self.config.relative_attention_num_buckets,
            max_distance=self.config.relative_attention_max_distance,
        )
        return attention.relative_attention_bias(buckets).permute(0, 3, 1, 2).contiguous()

    def _weights(self, stack: Any, cast: bool = False) -> list[list[Weights]]:
        """For each block, for each sublayer. `cast` converts the matrices now, for use many times over."""
        return [
            [
                {
                    name: weight.to(self.dtype) if cast and weight.ndim == 2 else weight
                    for name, weight in layers.sublayer_weights(sublayer).items()
                }
                for sublayer in block.layer
            ]
            for block in stack.block
        ]

    def _is_sparse(self) -> bool:
        on_processor = self.model.device.type == "cpu" and self.dtype == torch.float32
        return self.sparse and on_processor and self.config.feed_forward_proj == "relu"

    def _style(self, rate: float) -> Style:
        config = self.config
        return Style(config.num_heads, config.layer_norm_epsilon, config.dense_act_fn, self.dtype, 1 / (1 - rate))
