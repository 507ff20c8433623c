"""The layers of the multi-image attention model (Bhardwaj, Raj and Dadhania)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTH, _HEADS, _LAYERS, _WORD_WIDTH = 640, 8, 2, 300


@dataclass(frozen=True)
class Shape:
    """What the data decides."""

    classes: list[str]
    words: list[str]  # that the LSTM knows
    question_width: int  # of a pretrained encoder's states; 0 for the LSTM
    cells: int  # 0 for a model that never sees the images
    grid_width: int
    region_width: int
    answer_width: int  # of the answers' vectors; 0 unless they are regressed to


class Projection(nn.Linear):
    """Of standardised features. The standardising folds into the weights, which are far fewer than the features."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__(width, WIDTH)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def calibrate(self, rows: Tensor) -> None:
        deviation = rows.float().std(0, correction=0)
        self.mean, self.scale = rows.float().mean(0), 1 / (deviation + 0.1 * deviation.mean() + 1e-6)

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight * self.scale
        return F.linear(input, weight, self.bias - (weight * self.mean).sum(1))


class CellAttention(nn.Module):
    """Each word looks over one image's cells, which are their own keys and values."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.norm, self.query = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH)
        self.merge = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.GELU(), nn.Dropout(dropout))

    def forward(self, words: Tensor, cells: Tensor, is_cell: Tensor | None) -> Tensor:
        queries = self.query(self.norm(words))
        heads = queries.unflatten(2, (_HEADS, -1)).permute(0, 2, 3, 1).flatten(0, 1) * cells.shape[2] ** -0.5
        # Written out, since for so few queries a processor's fused kernel takes three times as long.
        scores = torch.bmm(cells, heads).mT.contiguous()
        scores = scores if is_cell is None else scores.where(is_cell, -torch.inf)
        found = torch.bmm(scores.softmax(2), cells).unflatten(0, (-1, _HEADS)).transpose(1, 2).flatten(2)
        # An object fills few cells, and its trace is faint until the attention has learned. The norm keeps it up.
        found = F.layer_norm(found, (WIDTH,))
        # The product says how well what was found matches what was looked for.
        return words + self.merge(torch.cat([found, found * queries], 2))


class Network(nn.Module):
    answer_vectors: Tensor

    def __init__(self, shape: Shape, dropout: float) -> None:
        super().__init__()
        self.shape = shape
        if shape.question_width:
            self.adapter = Projection(shape.question_width)
        else:
            self.embedding = nn.Embedding(len(shape.words) + 1, _WORD_WIDTH)
            self.lstm = nn.LSTM(_WORD_WIDTH, WIDTH, batch_first=True)
        self.word_norm = nn.LayerNorm(WIDTH)
        if shape.cells:
            self.grids, self.places = Projection(shape.grid_width), nn.Parameter(torch.zeros(shape.cells, WIDTH))
            self.regions = Projection(shape.region_width) if shape.region_width else None
            self.layers = nn.ModuleList(CellAttention(dropout) for _ in range(_LAYERS))
            self.image_query = nn.Linear(WIDTH, WIDTH)
            self.image_key = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU())
        outputs = shape.answer_width or len(shape.classes)
        self.head = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Dropout(dropout), nn.Linear(WIDTH, outputs)
        )
        self.register_buffer("answer_vectors", torch.zeros(len(shape.classes), shape.answer_width))

    @property
    def device(self) -> torch.device:
        return self.answer_vectors.device

    def forward(
        self, question: Tensor, is_word: Tensor, is_slot: Tensor, images: dict[str, Tensor], shown: Any
    ) -> tuple[Tensor, Tensor]:
        """Each slot's score, and each question's output. `images` has a row for each slot that is filled.

        `shown` indexes the cells that its grids hold.
        """
        words = self.word_norm(self.adapter(question) if self.shape.question_width else self._read(question))
        shares = (is_word / is_word.sum(1, keepdim=True))[..., None]
        asked = (words * shares).sum(1)
        if not self.shape.cells:
            return torch.where(is_slot, 0.0, -torch.inf), self.head(asked)

        cells, is_cell = self._cells(images, shown)
        owners = is_slot.nonzero()[:, 0]
        words = words[owners]
        for layer in self.layers:
            words = layer(words, cells, is_cell)
        summaries = (words * shares[owners]).sum(1)
        summaries = summaries.new_zeros(*is_slot.shape, WIDTH).index_put((is_slot,), summaries)
        scores = (self.image_key(summaries).float() * self.image_query(asked)[:, None]).sum(2) * WIDTH**-0.5
        scores = scores.where(is_slot, -torch.inf)
        return scores, self.head((scores.softmax(1)[..., None] * summaries).sum(1))

    def _read(self, tokens: Tensor) -> Tensor:
        with torch.autocast(tokens.device.type, enabled=False):
            return self.lstm(self.embedding(tokens))[0]

    def _cells(self, images: dict[str, Tensor], shown: Any) -> tuple[Tensor, Tensor | None]:
        """As [images x heads, cells, a head's width], and which of them are not padding."""
        cells, is_cell = self.grids(images["grids"]), None
        cells = cells + self.places[shown].to(cells.dtype)
        if self.regions:
            cells = torch.cat([cells, self.regions(images["regions"])], 1)
            is_cell = F.pad(images["regions"].any(2), (images["grids"].shape[1], 0), value=True)
            is_cell = is_cell.repeat_interleave(_HEADS, 0)[:, None]
        return cells.unflatten(2, (_HEADS, -1)).transpose(1, 2).flatten(0, 1).tanh(), is_cell
