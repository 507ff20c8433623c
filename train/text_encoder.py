"""A pretrained encoder of short texts."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoModelForTextEncoding

from lookonce.store.hardware import Hardware
from lookonce.store.model_files import ModelSource
from lookonce.train.decoding import length_batches
from lookonce.train.reader import Reader

TOKENS_AT_ONCE = 2048


class TextEncoder(Reader):
    @classmethod
    def load(cls, source: ModelSource, folder: Path, hardware: Hardware) -> Self:
        with source.loading("a text encoder"):
            model = source.load_weights(AutoModelForTextEncoding, folder, unused="pooler.", dtype=torch.float32)
        model.pooler = None
        return cls(model.to(hardware.device), hardware.precision)

    def with_dropout(self, rate: float) -> Self:
        for module in self.model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = rate
        return self

    def states(self, sources: Sequence[np.ndarray], all_layers: bool = False) -> tuple[Tensor, Tensor]:
        """Each token's last state, or its mean over `all_layers`, and whether it is real."""
        inputs = self._inputs(sources)
        with self._autocast():
            found = self.model(**inputs, output_hidden_states=all_layers)
        states = torch.stack(found.hidden_states).mean(0) if all_layers else found.last_hidden_state
        return states, inputs["attention_mask"].bool()

    def vectors(self, sources: Sequence[np.ndarray]) -> Tensor:
        """The mean of each text's states, scaled to unit length."""
        states, is_real = self.states(sources)
        return F.normalize((states.float() * is_real[..., None]).sum(1))

    @torch.inference_mode()
    def all_vectors(self, sources: Sequence[np.ndarray], on_batch: Callable[[int], Any] = int) -> np.ndarray:
        matrix = np.empty((len(sources), self.model.config.hidden_size), np.float32)
        for rows in length_batches([len(source) for source in sources], TOKENS_AT_ONCE):
            matrix[rows] = self.vectors([sources[row] for row in rows]).cpu().numpy()
            on_batch(len(rows))
        return matrix
