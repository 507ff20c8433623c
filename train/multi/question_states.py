"""A frozen encoder's states for questions. They never change, so each distinct question is encoded once.

A state is the mean of all layers. In the last alone, words of one kind, such as colours, are hard to tell apart.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from lookonce.store.hardware import Hardware
from lookonce.store.messages import progress
from lookonce.train.decoding import length_batches
from lookonce.train.multi.options import question_source
from lookonce.train.runs import Run
from lookonce.train.text_encoder import TOKENS_AT_ONCE, TextEncoder
from lookonce.train.tokenizing import Tokenizer

_MOST_KEPT_TOKENS = 100_000  # 300 MB of BERT-base's states


class QuestionStates:
    def __init__(self, run: Run, hardware: Hardware) -> None:
        source = question_source(run.settings.model)
        folder = source.fetch(run.model_revision)[0]
        encoder = TextEncoder.load(source, folder, hardware).eval().requires_grad_(False)
        self.encoder, self.tokenizer = encoder.to(encoder.dtype), Tokenizer(source, folder)
        self.width: int = encoder.model.config.hidden_size
        self.kept: dict[tuple[int, ...], Tensor] = {}

    def keep(self, sources: Sequence[tuple[int, ...]]) -> None:
        """Unless they are too many. Then each batch encodes its own, and memory stays flat."""
        new = [source for source in dict.fromkeys(sources) if source not in self.kept]
        if sum(map(len, [*new, *self.kept])) > _MOST_KEPT_TOKENS:
            return
        with progress("Reading", len(new), "questions", quiet=len(new) < 2) as bar:
            for rows in length_batches([len(source) for source in new], TOKENS_AT_ONCE):
                states = self.encoder.states([np.array(new[row]) for row in rows], all_layers=True)[0]
                self.kept |= {new[row]: each[: len(new[row])] for row, each in zip(rows, states, strict=True)}
                bar.update(len(rows))

    def __call__(self, sources: Sequence[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Each token's state, and whether it is real."""
        rows = [self.kept[key] for source in sources if (key := tuple(source.tolist())) in self.kept]
        if len(rows) < len(sources):
            return self.encoder.states(sources, all_layers=True)
        is_real = [row.new_ones(len(row), dtype=torch.bool) for row in rows]
        return pad_sequence(rows, batch_first=True), pad_sequence(is_real, batch_first=True)
