"""From prompts and annotations to training examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from lookonce.store.disk import StrPath, sha256_of_value
from lookonce.store.errors import LookonceError, listing
from lookonce.store.question_files import read_annotations, read_questions
from lookonce.store.reading import Store
from lookonce.store.vqa_accuracy import accuracy_of_matches
from lookonce.train.classes import Classes
from lookonce.train.examples import Example
from lookonce.train.settings import TrainSettings
from lookonce.train.tokenizing import Tokenizer

MAX_ANSWER_TOKENS = 128
Spelling = Tokenizer | Classes  # how answers turn into a model's outputs, and back


def read_labelled(store: Store, questions: StrPath, annotations: StrPath) -> pl.DataFrame:
    """The questions, with their `answers` and `category`. Datasets reuse question ids, so the images must agree too."""
    asked, truths = store.identify_images(read_questions(questions)), read_annotations(annotations)
    names = store.image_names()
    unmatched = [
        key
        for key, image_id in asked.select("question_id", "image_id").iter_rows()
        if key not in truths or ((image := truths[key].image) is not None and names.identify(image) != image_id)
    ]
    if unmatched:
        raise LookonceError(
            f"{annotations} has no answers for {len(unmatched):,} of the questions in {questions}: "
            f"{listing(unmatched)}. Give the annotations of the same dataset and split."
        )
    rows = [truths[key] for key in asked["question_id"]]
    # OK-VQA has one type of answer, and VQA v2 has too many types of question to tabulate.
    by_answer = len({row.answer_type for row in rows}) > 1
    return asked.with_columns(
        answers=pl.Series(pa.array([row.answers for row in rows])),
        category=pl.Series([row.answer_type if by_answer else row.question_type for row in rows], dtype=pl.String),
    )


@dataclass(frozen=True)
class Dataset:
    prompts: pl.DataFrame  # with their answers
    examples: list[Example]
    held_out: pl.DataFrame
    spelling: Spelling

    @classmethod
    def of(cls, prompts: pl.DataFrame, settings: TrainSettings, tokenizer: Tokenizer, classify: bool) -> "Dataset":
        is_held = held_out(prompts["image_id"], settings.holdout)
        kept = prompts.filter(~is_held)
        weights = [answer_weights(answers, settings) for answers in kept["answers"].to_list()]
        if not any(weights):
            raise LookonceError("No question has a fully correct answer to train on. Use --answers all.")
        spelling = Classes.of(weights) if classify else tokenizer
        return cls(prompts, _examples(kept, weights, spelling), prompts.filter(is_held), spelling)

    @property
    def cut(self) -> int:
        return int(self.prompts["cut"].sum())

    @property
    def max_answer_tokens(self) -> int:
        return max(len(target) for example in self.examples for target in example.targets)

    def digests(self, questions: str, annotations: str) -> dict[str, dict[str, str]]:
        """Of the content, so that a file that was only saved again still counts as the same."""
        asked = self.prompts.select("question_id", "image_id", "question").rows()
        return {
            "questions": {"name": questions, "sha256": sha256_of_value(asked)},
            "annotations": {"name": annotations, "sha256": sha256_of_value(self.prompts["answers"].to_list())},
            "prompts": {"sha256": sha256_of_value(self.prompts["prompt"].to_list())},
        }


def token_arrays(prompts: pl.DataFrame) -> list[np.ndarray]:
    ends = prompts["tokens"].list.len().cum_sum().to_numpy()
    return np.split(prompts["tokens"].explode(empty_as_null=False).to_numpy(), ends)[:-1]


def held_out(image_ids: pl.Series, share: float) -> pl.Series:
    """Whole images, and the same ones for every seed, so that runs can be compared."""
    images = np.random.default_rng(0).permutation(image_ids.unique().sort().to_numpy())
    return image_ids.is_in(images[: int(share * len(images))].tolist())


def answer_weights(answers: Sequence[str], settings: TrainSettings) -> dict[str, float]:
    """They sum to 1. There are none for a question that the settings leave out."""
    counts = Counter(answer.strip() for answer in answers)
    if settings.answers != "correct" and settings.correct_share is None and not settings.skip_disputed:
        return _shares(counts, 1)
    full = {answer: count for answer, count in counts.items() if accuracy_of_matches(count, len(answers)) == 1}
    partial = {answer: count for answer, count in counts.items() if answer not in full}
    if settings.answers == "correct" or (settings.skip_disputed and not full):
        return _shares(full, 1)
    if settings.correct_share is None or not (full and partial):
        return _shares(counts, 1)
    return _shares(full, settings.correct_share) | _shares(partial, 1 - settings.correct_share)


def _shares(counts: dict[str, int], whole: float) -> dict[str, float]:
    total = sum(counts.values())
    return {answer: whole * count / total for answer, count in counts.items()} if whole else {}


def _examples(prompts: pl.DataFrame, weights: list[dict[str, float]], spelling: Spelling) -> list[Example]:
    texts = list({answer for row in weights for answer in row})
    tokens = dict(zip(texts, spelling.encode_answers(texts), strict=True))
    is_too_long = [any(len(tokens[text]) > MAX_ANSWER_TOKENS for text in row) for row in weights]
    if any(is_too_long):
        raise LookonceError(
            f"These questions have an answer of over {MAX_ANSWER_TOKENS} tokens: "
            f"{listing(prompts['question_id'].filter(is_too_long))}. Shorten them."
        )
    examples = []
    for source, row in zip(token_arrays(prompts), weights, strict=True):
        if spelled := [text for text in row if tokens[text]]:  # a classifier leaves out the rarest answers
            total = 1 if len(spelled) == len(row) else sum(row[text] for text in spelled)
            shares = tuple(row[text] / total for text in spelled)
            examples.append(Example(source, tuple(tokens[text] for text in spelled), shares))
    return examples
