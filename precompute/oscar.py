"""OSCAR's captioner: tags and region features in, a caption out."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import BertWordPieceTokenizer

from lookonce.precompute.checkpoint_files import Checkpoint
from lookonce.precompute.oscar_network import FIRST_TAG_POSITION, Network
from lookonce.store.errors import LookonceError, first_line
from lookonce.store.hardware import Hardware

MOST_STEPS = 19  # a caption has 20 slots, and [CLS] takes one
_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_TIDYING = [(" ##", ""), *((f" {mark}", mark) for mark in ".?!,"), (" ' ", "'"), (" n't", "n't"), (" 'm", "'m")]
_TIDYING += [(" do not", " don't"), *((f" {ending}", ending) for ending in ("'s", "'ve", "'re"))]


@dataclass
class Search:
    """One image's search, by the reference's rules. With one beam it is greedy, and stops at the first ending."""

    width: int
    end: int
    beams: list[list[int]] = field(default_factory=lambda: [[]])
    best: list[int] = field(default_factory=list)
    score: float = -math.inf  # the best caption's mean log-chance

    def advance(self, candidates: Sequence[tuple[float, int, int]]) -> list[tuple[float, int, int]]:
        """From the best (summed log-chance, beam, token), in order, to those that go on. None do once it is over."""
        step, going = len(self.beams[0]) + 1, []
        if self.score >= candidates[0][0] / MOST_STEPS:
            return []
        for total, beam, token in candidates[: 1 if self.width == 1 else None]:
            if token != self.end and step < MOST_STEPS:
                going.append((total, beam, token))
            elif total / step > self.score:
                self.best, self.score = self.beams[beam], total / step
            if len(going) == self.width:
                break
        self.beams = [[*self.beams[beam], token] for _, beam, token in going]
        return going


def to_text(pieces: Sequence[str]) -> str:
    text = " ".join(piece for piece in pieces if piece not in _SPECIAL_TOKENS)
    for spaced, joined in _TIDYING:
        text = text.replace(spaced, joined)
    return text


class Oscar:
    def __init__(self, folder: Path, settings: dict[str, Any], hardware: Hardware) -> None:
        self.settings = settings
        dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
        config = json.loads((folder / "config.json").read_bytes())
        try:
            self.tokenizer = BertWordPieceTokenizer(str(folder / "vocab.txt"), lowercase=True)
        except Exception as error:  # tokenizers raises nothing narrower
            raise LookonceError(
                f"{folder / 'vocab.txt'} cannot be read ({first_line(error)}). Fetch it again."
            ) from None
        try:
            self.network = Network(Checkpoint(folder / "pytorch_model.bin"), config, hardware.device, dtype)
        except KeyError as error:
            raise LookonceError(f"{folder / 'config.json'} lacks {error}. Fetch it again.") from None
        self.region_width = config["img_feature_dim"]
        self.start, self.end, self.mask = map(self.tokenizer.token_to_id, ("[CLS]", "[SEP]", "[MASK]"))
        if (words := self.tokenizer.get_vocab_size()) != len(self.network.words):
            raise LookonceError(
                f"{folder / 'vocab.txt'} has {words:,} tokens, and the weights {len(self.network.words):,}. "
                "Fetch it again."
            )
        if settings["tag_slots"] > (most := len(self.network.positions) - FIRST_TAG_POSITION):
            raise LookonceError(f"--tag-slots can be at most {most} for this captioner.")

    def caption(self, tags: Sequence[Sequence[str]], regions: Sequence[np.ndarray]) -> list[str]:
        """For each image: the classes of all its objects, and its region features."""
        return [to_text([*map(self.tokenizer.id_to_token, search.best)]) for search in self.search(tags, regions)]

    def tag_tokens(self, classes: Sequence[str]) -> list[int]:
        tokens = self.tokenizer.encode(" ".join(classes), add_special_tokens=False).ids
        return [*tokens[: self.settings["tag_slots"] - 1], self.end] if tokens else []

    @torch.inference_mode()
    def search(self, tags: Sequence[Sequence[str]], regions: Sequence[np.ndarray]) -> list[Search]:
        width, device = self.settings["beams"], self.network.device
        seen = [torch.tensor(rows[: self.settings["max_regions"]]) for rows in regions]
        memory = self.network.encode([self.tag_tokens(classes) for classes in tags], seen)
        searches = active = [Search(width, self.end) for _ in tags]
        newest, totals = torch.full((len(tags), 1), self.start, device=device), torch.zeros(len(tags), 1, device=device)
        for position in range(MOST_STEPS):
            chances = self.network.step(torch.stack([newest, torch.full_like(newest, self.mask)], 2), position, memory)
            sums, places = (chances + totals[..., None]).flatten(1).topk(2 * width)
            ranked = (part.tolist() for part in (sums, places // chances.shape[2], places % chances.shape[2]))
            moves = [
                search.advance(list(zip(*rows, strict=True))) for search, *rows in zip(active, *ranked, strict=True)
            ]
            if not (going := [row for row, move in enumerate(moves) if move]):
                break
            active = [active[row] for row in going]
            totals, parents, newest = torch.tensor([moves[row] for row in going], device=device).unbind(2)
            newest = newest.long()
            memory.follow(newest.new_tensor(going), parents.long())
        return searches
