"""CBM-BERT: a text encoder that chooses among the training answers, and learns from soft targets.

Each answer is a new token at the end of the vocabulary, and is predicted at a mask before the prompt. The head is then
the pretrained one, which learns several times sooner than a new head on the first token.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lookonce.store.hardware import Precision
from lookonce.train.classes import Classes
from lookonce.train.examples import Example
from lookonce.train.reader import Batches, Candidate, Reader, likeliest
from lookonce.train.tokenizing import Tokenizer

_MASK_PLACE = 1


class Classifier(Reader):
    def __init__(self, model: Any, precision: Precision) -> None:
        super().__init__(model, precision)
        self.classes = Classes(model.config.answer_classes, [])
        model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0][:, _MASK_PLACE])

    @property
    def output_count(self) -> int:
        return len(self.classes.names)

    def log_chances(self, examples: Sequence[Example], seed: int = 0) -> Tensor:
        torch.manual_seed(seed)
        cells = [(row, target[0]) for row, example in enumerate(examples) for target in example.targets]
        rows, labels = torch.tensor(cells, device=self.model.device).T
        return self._all_log_chances([example.source for example in examples])[rows, labels]

    def answer(self, batches: Batches, max_tokens: int) -> Iterator[list[list[int]]]:
        return likeliest(self.candidates(batches, 1, max_tokens))

    @torch.inference_mode()
    def candidates(self, batches: Batches, count: int, max_tokens: int) -> Iterator[list[list[Candidate]]]:
        for sources in batches:
            chances, labels = self._all_log_chances(sources).exp().topk(min(count, self.output_count))
            rows = zip(labels[..., None].tolist(), chances.tolist(), strict=True)
            yield [list(zip(*row, strict=True)) for row in rows]

    def _all_log_chances(self, sources: Sequence[np.ndarray]) -> Tensor:
        masked = [np.insert(source, _MASK_PLACE, self.model.config.mask_token_id) for source in sources]
        with self._autocast():
            logits = self.model(**self._inputs(masked)).logits
        return logits[:, -self.output_count :].log_softmax(-1, dtype=torch.float32)


@torch.no_grad()
def add_classes(model: Any, classes: Classes, tokenizer: Tokenizer) -> None:
    """Most answers are seen once or twice, too few to learn a row from. So each starts from its words' rows."""
    first = model.config.vocab_size
    model.resize_token_embeddings(first + len(classes.names), mean_resizing=False)
    model.config.update({"answer_classes": classes.names, "mask_token_id": tokenizer.backend.mask_token_id})
    head, unknown = model.get_output_embeddings(), [tokenizer.backend.unk_token_id]
    for number, tokens in enumerate(tokenizer.encode(classes.names), first):
        head.weight[number] = head.weight[tokens or unknown].mean(0)
    if head.bias is not None:
        head.bias[first:] = torch.tensor(classes.counts).log()
