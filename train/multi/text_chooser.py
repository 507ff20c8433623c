"""The text route's chooser: a sentence encoder, trained so that a question lies nearest its own image's text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from lookonce.store.hardware import Hardware
from lookonce.store.messages import progress
from lookonce.store.model_files import ModelSource
from lookonce.train.multi.chooser import Chooser, Group, Verdict, image_loss
from lookonce.train.multi.sight import Sight
from lookonce.train.sentences import sentence_tokens
from lookonce.train.text_encoder import TextEncoder
from lookonce.train.tokenizing import Tokenizer

_SHARPNESS = 20.0
_LENGTH_BANDS = 3  # images' texts differ widely in length, and are encoded in this many parts to spare padding


class TextChooser(Chooser, TextEncoder):
    tokenizer: Tokenizer
    is_blind: bool
    tokens: dict[int, np.ndarray]  # of each image's text

    @classmethod
    def open(cls, source: ModelSource, folder: Path, hardware: Hardware, sight: Sight, blind: bool) -> "TextChooser":
        chooser = cls.load(source, folder, hardware)
        chooser.tokenizer, chooser.sight, chooser.is_blind = Tokenizer(source, folder), sight, blind
        chooser.tokens = {}
        return chooser

    def groups(self, rows: pl.DataFrame) -> list[Group]:
        ids = list({image for images in rows["image_ids"].to_list() for image in images} - self.tokens.keys())
        self.tokens |= zip(ids, sentence_tokens(self.tokenizer, [*map(self.sight, ids)]), strict=True)
        self.wordiest = max(self.tokens, key=lambda image: len(self.tokens[image]))
        sources = sentence_tokens(self.tokenizer, [""] * len(rows) if self.is_blind else rows["question"].to_list())
        return [
            Group(source, ((0,),), (1.0,), tuple(images), tuple(trues))
            for source, (images, trues) in zip(sources, rows["image_ids", "true_image_ids"].rows(), strict=True)
        ]

    def cells(self, examples: Sequence[Any]) -> tuple[int, int]:
        count = len(examples)
        return count * max(len(each.source) for each in examples), 2 * count * len(self.tokens[self.wordiest])

    def probe(self, source: np.ndarray, size: int) -> list[Any]:
        return [Group(source, ((0,),), (1.0,), (self.wordiest,), (self.wordiest,))] * size

    def forward(self, examples: Sequence[Any], seed: int) -> Tensor:
        """Each question brings a true image and a distractor, and is set against all that the pass has."""
        torch.manual_seed(seed)
        random, shown = np.random.default_rng(seed), []
        for each in examples:
            others = [image for image in each.images if image not in each.true_images] or each.images
            shown += [ids[random.integers(len(ids))] for ids in (each.true_images, others)]
        shown.sort(key=lambda image: len(self.tokens[image]))
        bands = np.array_split(shown, min(_LENGTH_BANDS, len(shown)))
        seen = torch.cat([self.vectors([self.tokens[image] for image in band]) for band in bands])
        scores = _SHARPNESS * self.vectors([each.source for each in examples]) @ seen.T
        losses = image_loss(scores, [[image in each.true_images for image in shown] for each in examples])
        return losses @ losses.new_tensor([each.weights[0] for each in examples])

    def judge(self, groups: Sequence[Group], show_progress: bool = False) -> list[Verdict]:
        """Each image is encoded once, however many questions it stands with."""
        places = {
            image: place for place, image in enumerate(sorted({image for each in groups for image in each.images}))
        }
        sources = [*(self.tokens[image] for image in places), *(each.source for each in groups)]
        with progress("Choosing", len(sources), "texts", quiet=not show_progress) as bar:
            seen, asked = torch.from_numpy(self.all_vectors(sources, bar.update)).split([len(places), len(groups)])
        return [
            Verdict((_SHARPNESS * seen[[places[image] for image in each.images]] @ question).softmax(0).tolist())
            for each, question in zip(groups, asked, strict=True)
        ]

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.tokenizer.backend.save_pretrained(folder)
