"""From prompts and annotations to training examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from lookonce.store.disk import StrPath, sha256_of_value
from lookonce.store.errors import LookonceError, listing
from lookonce.store.question_files import Annotation, read_annotations, read_questions
from lookonce.store.reading import Store
from lookonce.store.vqa_accuracy import accuracy_of_matches
from lookonce.train.examples import Example
from lookonce.train.settings import AnswerRule, TrainSettings
from lookonce.train.tokenizing import Tokenizer

MAX_ANSWER_TOKENS = 128


def read_labelled(store: Store, questions: StrPath, annotations: StrPath) -> tuple[pl.DataFrame, dict[str, Annotation]]:
    """The questions, and an annotation for each. Datasets reuse question ids, so the images must agree too."""
    asked, truths, names = (
        store.identify_images(read_questions(questions)),
        read_annotations(annotations),
        store.image_names(),
    )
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
    return asked, truths


@dataclass(frozen=True)
class Dataset:
    prompts: pl.DataFrame
    answers: list[list[str]]  # for each prompt
    examples: list[Example]
    held_out_sources: list[np.ndarray]
    held_out_answers: list[list[str]]

    @classmethod
    def of(
        cls, prompts: pl.DataFrame, truths: dict[str, Annotation], settings: TrainSettings, tokenizer: Tokenizer
    ) -> "Dataset":
        is_held = held_out(prompts["image_id"], settings.holdout)
        held = prompts.filter(is_held)
        if not (examples := make_examples(prompts.filter(~is_held), truths, settings.answers, tokenizer)):
            raise LookonceError("No question has a fully correct answer to train on. Use --answers all.")
        answers, held_answers = ([truths[key].answers for key in rows["question_id"]] for rows in (prompts, held))
        return cls(prompts, answers, examples, token_arrays(held), held_answers)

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
            "annotations": {"name": annotations, "sha256": sha256_of_value(self.answers)},
            "prompts": {"sha256": sha256_of_value(self.prompts["prompt"].to_list())},
        }


def token_arrays(prompts: pl.DataFrame) -> list[np.ndarray]:
    ends = prompts["tokens"].list.len().cum_sum().to_numpy()
    return np.split(prompts["tokens"].explode(empty_as_null=False).to_numpy(), ends)[:-1]


def held_out(image_ids: pl.Series, share: float) -> pl.Series:
    """Whole images, and the same ones for every seed, so that runs can be compared."""
    images = np.random.default_rng(0).permutation(image_ids.unique().sort().to_numpy())
    return image_ids.is_in(images[: int(share * len(images))].tolist())


def _answer_weights(answers: Sequence[str], rule: AnswerRule) -> dict[str, float]:
    counts = Counter(answer.strip() for answer in answers)
    if rule == "correct":
        counts = Counter(answer for answer, count in counts.items() if accuracy_of_matches(count, len(answers)) == 1)
    return {answer: count / counts.total() for answer, count in counts.items()}


def make_examples(
    prompts: pl.DataFrame, annotations: dict[str, Annotation], rule: AnswerRule, tokenizer: Tokenizer
) -> list[Example]:
    """Under the rule "correct", a question with no fully correct answer gives no example."""
    weights = {key: _answer_weights(annotations[key].answers, rule) for key in prompts["question_id"]}
    texts = list({answer for row in weights.values() for answer in row})
    tokens = dict(zip(texts, map(tuple, tokenizer.encode(texts, framed=True)), strict=True))
    if too_long := [key for key, row in weights.items() if any(len(tokens[text]) > MAX_ANSWER_TOKENS for text in row)]:
        raise LookonceError(
            f"These questions have an answer of over {MAX_ANSWER_TOKENS} tokens: {listing(too_long)}. Shorten them."
        )
    return [
        Example(source, tuple(tokens[answer] for answer in row), tuple(row.values()))
        for source, row in zip(token_arrays(prompts), weights.values(), strict=True)
        if row
    ]
