from collections import Counter
from itertools import islice

import numpy as np
import polars as pl
import pytest

from lookonce.store import LookonceError
from lookonce.train.dataset import answer_weights, held_out
from lookonce.train.examples import Example, batches
from lookonce.train.settings import PromptOptions, TrainSettings, parse_size, resolve_options
from lookonce.train.stepping import learning_rate

EXAMPLES = [Example(np.full(1 + number % 17, number), ((3, 1), (4, 1)), (0.8, 0.2)) for number in range(103)]


def contents(stream, steps):
    return [[(example.source[0], example.targets) for example in batch] for batch in islice(stream, steps)]


def test_an_epoch_holds_each_example_once_and_any_step_can_be_resumed():
    settings = TrainSettings(batch_size=10, answers="sample")
    whole = contents(batches(EXAMPLES, settings), 22)
    for epoch in (whole[:11], whole[11:]):
        assert sorted(number for batch in epoch for number, _ in batch) == list(range(103))
    assert whole[:11] != whole[11:]
    assert contents(batches(EXAMPLES, settings, start=7), 15) == whole[7:]


def test_answers_are_drawn_afresh_by_frequency():
    drawn = Counter(batch[0][1] for batch in contents(batches(EXAMPLES[:1], TrainSettings(answers="sample")), 2000))
    assert drawn[((3, 1),)] / 2000 == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize(
    ("options", "agreed", "disputed"),
    [
        ({}, {"red": 0.4, "blue": 0.4, "cup": 0.2}, 5),
        ({"answers": "correct"}, {"red": 0.5, "blue": 0.5}, 0),
        ({"skip_disputed": True}, {"red": 0.4, "blue": 0.4, "cup": 0.2}, 0),
        ({"correct_share": 0.9}, {"red": 0.45, "blue": 0.45, "cup": 0.1}, 5),
        ({"correct_share": 1}, {"red": 0.5, "blue": 0.5}, 5),
    ],
)
def test_answer_rules(options, agreed, disputed):
    settings = TrainSettings(**options)
    assert answer_weights(["red"] * 4 + ["blue"] * 4 + ["cup"] * 2, settings) == pytest.approx(agreed)
    assert list(answer_weights(["red", "blue", "cup", "dog", "hat"] * 2, settings).values()) == [0.2] * disputed


def test_whole_images_are_held_out():
    images = pl.Series(np.arange(300) % 100)
    held = held_out(images, 0.2)
    assert held.sum() == 60 and not set(images.filter(held)) & set(images.filter(~held))


def test_the_rate_warms_up_then_decays():
    rates = [learning_rate(step, 100, TrainSettings(lr=1.0)) for step in range(100)]
    assert rates[:5] == [0.2, 0.4, 0.6, 0.8, 1.0] and rates[4:] == sorted(rates[4:], reverse=True)
    assert 0 < rates[-1] < 0.02


def test_the_thesis_preset_is_the_papers_and_flags_override_it():
    paper = TrainSettings("google-t5/t5-base", 20_000, None, 24, 5e-5, "constant", 0.1, "sample", 0.0)
    assert resolve_options("thesis", {}) == (PromptOptions("area", 30, "plain", 192, hints=0), paper)
    _, settings = resolve_options("thesis", {"epochs": 1, "lr": None})
    assert (settings.steps, settings.epochs, settings.lr) == (None, 1, 5e-5)


def test_sizes():
    assert [parse_size(text) for text in ("12GB", "1.5 gib", "800M")] == [12e9, 1.5 * 2**30, 8e8]
    with pytest.raises(LookonceError, match="such as 12GB"):
        parse_size("12")
