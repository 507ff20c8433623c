"""What the trainer needs from a model that reads prompts and writes answers, and that model through transformers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lookonce.store.hardware import Precision
from lookonce.train.examples import Example

_IGNORED = -100
# What the backward pass computes again, to save memory. "cheap" is all but the products with weights.
Recompute = Literal["nothing", "cheap", "layers"]
Candidate = tuple[list[int], float]  # an answer's tokens, and its chance
Batches = Iterable[Sequence[np.ndarray]]  # of prompts


def likeliest(found: Iterable[list[list[Candidate]]]) -> Iterator[list[list[int]]]:
    return ([candidates[0][0] for candidates in batch] for batch in found)


class Reader(nn.Module):
    """Any sequence-to-sequence model, through its own forward pass. The fast path must equal this plain one."""

    can_compile = False
    can_recompute: tuple[Recompute, ...] = ("layers",)

    def __init__(self, model: Any, precision: Precision) -> None:
        super().__init__()
        self.model = model
        self.recompute: Recompute = "nothing"
        self.epoch = 0  # for a loss that changes with it
        self.dtype = torch.bfloat16 if precision == "bf16" else torch.float32

    def configure(self, recompute: Recompute, *, compiled: bool = False, sparse: bool = True) -> None:
        """`compiled` and `sparse` are for `FastT5`."""
        if recompute == "layers":
            self.model.activation_checkpointing_enable({"use_reentrant": False})
        elif self.recompute == "layers":
            self.model.activation_checkpointing_disable()
        self.recompute = recompute

    @property
    def depth(self) -> int:
        return self.model.config.num_hidden_layers

    @property
    def output_count(self) -> int:
        return self.model.config.vocab_size

    def cells(self, examples: Sequence[Example]) -> tuple[int, int]:
        """The positions of prompts and of answers that a pass holds, padding included. Memory grows with them."""
        lengths = [len(target) for example in examples for target in example.targets]
        return len(examples) * max(len(example.source) for example in examples), len(lengths) * max(lengths)

    def probe(self, source: np.ndarray, size: int) -> list[Example]:
        """A small batch to measure memory on. The second count of `cells` grows with `size`."""
        targets = tuple(((source[0].item() + number) % self.output_count,) * 4 for number in range(5 * size))
        return [Example(source, targets, (1.0,) * len(targets))]

    def forward(self, examples: Sequence[Example], seed: int) -> Tensor:
        """Cross-entropy summed over every answer's tokens, times the answer's weight. `seed` decides the dropout."""
        weights = [weight for example in examples for weight in example.weights]
        return -self.log_chances(examples, seed) @ torch.tensor(weights, device=self.model.device)

    def log_chances(self, examples: Sequence[Example], seed: int = 0) -> Tensor:
        """Of each answer of each example."""
        torch.manual_seed(seed)
        inputs = self._inputs([example.source for example in examples])
        labels = self._padded([target for example in examples for target in example.targets], _IGNORED)
        owners = labels.new_tensor([row for row, example in enumerate(examples) for _ in example.targets])
        with self._autocast():
            memory = self.model.get_encoder()(**inputs).last_hidden_state
            logits = self.model(
                encoder_outputs=(memory[owners],),
                attention_mask=inputs["attention_mask"][owners],
                labels=labels,
                use_cache=False,
            ).logits
        losses = F.cross_entropy(
            logits.float().flatten(0, 1), labels.flatten(), ignore_index=_IGNORED, reduction="none"
        )
        return -losses.view_as(labels).sum(1)

    @torch.inference_mode()
    def answer(self, batches: Batches, max_tokens: int) -> Iterator[list[list[int]]]:
        """Greedy answers for each batch of prompts. They may include special tokens."""
        for sources in batches:
            yield self._generate(sources, max_tokens, num_beams=1).tolist()

    @torch.inference_mode()
    def candidates(self, batches: Batches, count: int, max_tokens: int) -> Iterator[list[list[Candidate]]]:
        """The likeliest answers to each prompt, by beam search. `count` is at least 2."""
        beams = {"num_beams": count, "num_return_sequences": count, "length_penalty": 0.0, "early_stopping": False}
        for sources in batches:
            found = self._generate(sources, max_tokens, **beams, return_dict_in_generate=True, output_scores=True)
            pairs = list(zip(found.sequences.tolist(), found.sequences_scores.exp().tolist(), strict=True))
            yield [pairs[start : start + count] for start in range(0, len(pairs), count)]

    def _generate(self, sources: Sequence[np.ndarray], max_tokens: int, **search: Any) -> Any:
        limits = {"max_new_tokens": max_tokens, "max_length": None, "min_length": 0}
        with self._autocast():
            return self.model.generate(**self._inputs(sources), **limits, do_sample=False, **search)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.model.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def _inputs(self, sources: Sequence[np.ndarray]) -> dict[str, Tensor]:
        padded = self._padded(sources, _IGNORED)
        mask = padded != _IGNORED
        return {"input_ids": padded.where(mask, self.model.config.pad_token_id), "attention_mask": mask.long()}

    def _padded(self, rows: Sequence[Any], filler: int) -> Tensor:
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        return nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=filler).to(self.model.device)
