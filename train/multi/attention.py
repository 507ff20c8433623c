"""The attention model as the trainer sees it: its inputs, its losses and its files."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from lookonce.store.disk import write_json
from lookonce.store.hardware import Hardware
from lookonce.store.messages import progress
from lookonce.store.model_files import ModelSource
from lookonce.store.words import distinct_words, split_words
from lookonce.train.classes import Classes
from lookonce.train.dataset import answer_weights
from lookonce.train.multi.attention_network import Network, Shape
from lookonce.train.multi.chooser import Chooser, Group, Verdict, image_loss, require_short
from lookonce.train.multi.options import LSTM
from lookonce.train.multi.sight import Sight
from lookonce.train.runs import Run

if TYPE_CHECKING:
    from lookonce.train.multi.question_states import QuestionStates

_FIRST_ANNEALED_WEIGHT = 4.0  # times --image-weight; it halves with each epoch
_IMAGES_AT_ONCE = 128
_EVERY_CELL = slice(None)
_WEIGHTS, _SHAPE = "model.safetensors", "config.json"


class AttentionModel(Chooser):
    can_recompute = ()

    def __init__(
        self, network: Network, encoder: "QuestionStates | None", run: Run, hardware: Hardware, sight: Sight
    ) -> None:
        assert run.multi
        super().__init__(network.to(hardware.device), hardware.precision)
        self.run, self.multi, self.sight, self.shape = run, run.multi, sight, network.shape
        self.pretrained = encoder  # not a module, so it stays frozen and out of the checkpoints

    @classmethod
    def new(cls, run: Run, hardware: Hardware, sight: Sight, rows: pl.DataFrame, embed: Any) -> "AttentionModel":
        """`embed` gives answers' vectors, if they are to be regressed to."""
        encoder = _question_encoder(run, hardware)
        names = Classes.of(answer_weights(answers, run.settings) for answers in rows["answers"].to_list()).names
        vectors = torch.from_numpy(embed(pl.Series(names))) if embed else torch.empty(len(names), 0)
        ids = rows["image_ids"].explode(empty_as_null=False).sample(_IMAGES_AT_ONCE // 2, with_replacement=True, seed=0)
        seen = {kind: torch.from_numpy(np.concatenate([sight(each)[kind] for each in ids])) for kind in run.features}
        widths = {kind: features.shape[1] for kind, features in seen.items()}
        shape = Shape(
            names,
            [] if encoder else distinct_words(rows["question"]).to_list(),
            encoder.width if encoder else 0,
            len(seen["grids"]) // len(ids) if seen else 0,
            widths.get("grids", 0),
            widths.get("regions", 0),
            vectors.shape[1],
        )
        torch.manual_seed(run.settings.seed)
        network = Network(shape, run.settings.dropout)
        for kind, features in seen.items():
            getattr(network, kind).calibrate(features)
        if encoder:
            some = rows["question"].sample(_IMAGES_AT_ONCE // 2, with_replacement=True, seed=0).to_list()
            sources = [np.array(tokens[: run.prompts.max_tokens]) for tokens in encoder.tokenizer.encode_answers(some)]
            states, is_word = encoder(sources)
            network.adapter.calibrate(states[is_word].cpu())
        network.answer_vectors = torch.nn.functional.normalize(vectors - vectors.mean(0))
        return cls(network, encoder, run, hardware, sight)

    @classmethod
    def open(cls, run: Run, hardware: Hardware, sight: Sight) -> "AttentionModel":
        with ModelSource(str(run.model_folder), "The model", "a copy of it").loading("an attention model"):
            network = Network(Shape(**json.loads((run.model_folder / _SHAPE).read_text())), 0.0)
            network.load_state_dict(load_file(run.model_folder / _WEIGHTS))
        return cls(network, _question_encoder(run, hardware), run, hardware, sight)

    def save(self, folder: Path) -> None:
        write_json(folder / _SHAPE, asdict(self.shape))
        save_file({name: value.cpu().clone() for name, value in self.model.state_dict().items()}, folder / _WEIGHTS)

    def groups(self, rows: pl.DataFrame) -> list[Group]:
        """An answer that is not a class has no weight."""
        texts = pl.Series([""] * len(rows)) if self.multi.blind == "question" else rows["question"]
        if self.pretrained:
            sources = self.pretrained.tokenizer.encode_answers(texts.to_list())
        else:
            numbers = {word: number for number, word in enumerate(self.shape.words, 1)}
            sources = [tuple(numbers.get(word, 0) for word in words) or (0,) for words in split_words(texts).to_list()]
        require_short(rows, sources, self.run.prompts.max_tokens)
        if self.pretrained:
            self.pretrained.keep(sources)
        labels, groups = {name: number for number, name in enumerate(self.shape.classes)}, []
        for source, (images, trues, answers) in zip(
            sources, rows["image_ids", "true_image_ids", "answers"].rows(), strict=True
        ):
            weights = answer_weights(answers, self.run.settings) or {"": 1.0}
            targets = tuple((labels.get(answer, -1),) for answer in weights)
            groups.append(Group(np.array(source), targets, tuple(weights.values()), tuple(images), tuple(trues)))
        return groups

    def cells(self, examples: Sequence[Any]) -> tuple[int, int]:
        images = sum(len(each.images) for each in examples)
        return images * max(len(each.source) for each in examples), images

    def probe(self, source: np.ndarray, size: int) -> list[Any]:
        return [Group(np.zeros_like(source), ((0,),), (1.0,), (self.any_image,), (self.any_image,))] * size

    def forward(self, examples: Sequence[Any], seed: int) -> Tensor:
        torch.manual_seed(seed)
        scores, outputs = self._pass(
            examples, _EVERY_CELL if self.multi.all_cells else spread_cells(self.shape.cells, seed)
        )
        entries = [
            (row, label, weight)
            for row, each in enumerate(examples)
            for (label,), weight in zip(each.targets, each.weights, strict=True)
        ]
        rows, labels, weights = (torch.tensor(part, device=scores.device) for part in zip(*entries, strict=True))
        if self.shape.answer_width:
            losses = (outputs[rows] - self.model.answer_vectors[labels]).square().sum(1)
        else:
            losses = -outputs.log_softmax(1)[rows, labels]
        slots = range(scores.shape[1])
        is_true = [
            [slot < len(each.images) and each.images[slot] in each.true_images for slot in slots] for each in examples
        ]
        return (losses * (labels >= 0) + self._image_weight() * image_loss(scores, is_true)[rows]) @ weights

    def _image_weight(self) -> float:
        annealed = _FIRST_ANNEALED_WEIGHT / 2**self.epoch
        return self.multi.image_weight * {"word": 0.0, "annealed": annealed}.get(self.multi.loss, 1.0)

    @torch.inference_mode()
    def judge(self, groups: Sequence[Group], show_progress: bool = False) -> list[Verdict]:
        verdicts, step = list[Verdict](), max(_IMAGES_AT_ONCE // max(len(each.images) for each in groups), 1)
        with progress("Answering", len(groups), "questions", quiet=not show_progress) as bar:
            for batch in (groups[start : start + step] for start in range(0, len(groups), step)):
                scores, outputs = self._pass(batch)
                labels = (outputs @ self.model.answer_vectors.T if self.shape.answer_width else outputs).argmax(1)
                rows = zip(batch, scores.softmax(1).tolist(), labels.tolist(), strict=True)
                verdicts += [
                    Verdict(weights[: len(each.images)], self.shape.classes[label]) for each, weights, label in rows
                ]
                bar.update(len(batch))
        return verdicts

    def _pass(self, groups: Sequence[Group], shown: Any = _EVERY_CELL) -> tuple[Tensor, Tensor]:
        sources = [each.source for each in groups]
        if self.pretrained:
            question, is_word = self.pretrained(sources)
        else:
            padded = self._padded(sources, -1)
            question, is_word = padded.clamp(min=0), padded >= 0
        is_slot = self._padded([[1] * len(each.images) for each in groups], 0).bool()
        seen = [self.sight(image) for each in groups for image in each.images]
        images = {
            kind: self._stacked([each[kind][shown if kind == "grids" else _EVERY_CELL] for each in seen])
            for kind in self.run.features
        }
        with self._autocast():
            scores, outputs = self.model(question, is_word, is_slot, images, shown)
        return scores, outputs.float()

    def _stacked(self, arrays: Sequence[np.ndarray]) -> Tensor:
        shape = (len(arrays), max(map(len, arrays)), arrays[0].shape[1])
        stacked = torch.empty(shape, dtype=self.dtype, device=self.model.device)
        for rows, array in zip(stacked, arrays, strict=True):
            # By way of fp32, since a processor has no quick way from one half precision to the other.
            rows[: len(array)], rows[len(array) :] = torch.from_numpy(array).to(rows.device).float(), 0
        return stacked


def spread_cells(cells: int, seed: int) -> np.ndarray:
    """One from each block of 2 x 2. Neighbours see much the same pixels, so this quarter teaches about as much."""
    side = math.isqrt(cells)
    rows, columns = 2 * np.indices((side // 2,) * 2) + np.random.default_rng(seed).integers(
        2, size=(2, side // 2, side // 2)
    )
    return (rows * side + columns).ravel()


def _question_encoder(run: Run, hardware: Hardware) -> "QuestionStates | None":
    if run.settings.model == LSTM:
        return None
    from lookonce.train.multi.question_states import QuestionStates  # transformers takes seconds that the LSTM need not

    return QuestionStates(run, hardware)
