"""What both methods' models have in common: they weigh each image of a question."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor

from lookonce.store.errors import LookonceError, listing
from lookonce.train.examples import Example
from lookonce.train.multi.sight import Sight
from lookonce.train.reader import Reader


@dataclass(frozen=True)
class Group(Example):
    """A question with its images."""

    images: tuple[int, ...]
    true_images: tuple[int, ...]


class Verdict(NamedTuple):
    weights: list[float]  # of each image; they sum to 1
    answer: str = ""


class Chooser(Reader):
    sight: Sight
    any_image: int  # to measure memory on

    def groups(self, rows: pl.DataFrame) -> list[Group]:
        raise NotImplementedError

    def judge(self, groups: Sequence[Group], show_progress: bool = False) -> list[Verdict]:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        raise NotImplementedError


def require_short(rows: pl.DataFrame, sources: Sequence[Sequence[int]], most: int) -> None:
    if len(long := rows["question_id"].filter([len(source) > most for source in sources])):
        raise LookonceError(f"These questions are over {most} tokens: {listing(long)}. Shorten them.")


def image_loss(scores: Tensor, is_true: Sequence[Sequence[bool]]) -> Tensor:
    """Each row's cross-entropy, with its true images sharing the target evenly."""
    marks = torch.tensor(is_true, device=scores.device)
    return -scores.float().log_softmax(1).where(marks, 0).sum(1) / marks.sum(1)
