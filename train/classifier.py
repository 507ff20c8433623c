"""CBM-BERT: a text encoder that chooses among the training answers, and learns from soft targets."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lookonce.train.classes import Classes
from lookonce.train.examples import Example
from lookonce.train.reader import Candidate, Reader
from lookonce.train.tokenizing import Tokenizer


class Classifier(Reader):
    @property
    def output_count(self) -> int:
        return self.model.config.num_labels

    @property
    def classes(self) -> Classes:
        return Classes([self.model.config.id2label[number] for number in range(self.output_count)], [])

    def log_chances(self, examples: Sequence[Example], seed: int = 0) -> Tensor:
        torch.manual_seed(seed)
        cells = [(row, target[0]) for row, example in enumerate(examples) for target in example.targets]
        rows, labels = torch.tensor(cells, device=self.model.device).T
        return self._all_log_chances([example.source for example in examples])[rows, labels]

    def answer(self, batches: Iterable[Sequence[np.ndarray]], max_tokens: int) -> Iterator[list[list[int]]]:
        for sources in batches:
            yield [best[0][0] for best in self.candidates(sources, 1, max_tokens)]

    @torch.inference_mode()
    def candidates(self, sources: Sequence[np.ndarray], count: int, max_tokens: int) -> list[list[Candidate]]:
        chances, labels = self._all_log_chances(sources).exp().topk(min(count, self.output_count))
        rows = zip(labels[..., None].tolist(), chances.tolist(), strict=True)
        return [list(zip(*row, strict=True)) for row in rows]

    def _all_log_chances(self, sources: Sequence[np.ndarray]) -> Tensor:
        with self._autocast():
            return self.model(**self._inputs(sources)).logits.log_softmax(-1, dtype=torch.float32)


@torch.no_grad()
def start_from_words(model: Any, classes: Classes, tokenizer: Tokenizer) -> None:
    """Most answers are seen once or twice, too few to learn a row from. So each starts as its words' embeddings."""
    head = [layer for layer in model.modules() if isinstance(layer, nn.Linear)][-1]
    head.bias.copy_((counts := torch.tensor(classes.counts)).div(counts.sum()).log())
    words = model.get_input_embeddings().weight
    if words.shape[1] == head.in_features:
        means = torch.stack([words[tokens].sum(0) / max(len(tokens), 1) for tokens in tokenizer.encode(classes.names)])
        head.weight.copy_(F.normalize(means - means.mean(0)))
