import random

import numpy as np
import polars as pl
import pytest
from samples import box, write_json, write_lines, write_questions

from lookonce.precompute import precompute
from lookonce.store import LookonceError, import_features
from lookonce.store.records import flatten_objects, objects_column
from lookonce.store.words import WordVectors
from lookonce.train import prompts
from lookonce.train.features import Features
from lookonce.train.prompting import build_prompts
from lookonce.train.reranking import rank_objects
from lookonce.train.settings import PromptOptions
from lookonce.train.tokenizing import Tokenizer, reader_source


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    objects = [box("hat", 0.7, 5), box("sun", 0.9, 5, ["bright"]), box("shadow", 0.6, 20, ["dark", "black"])]
    import_features(
        folder / "store",
        write_json(folder / "c.json", [{"image_id": key, "caption": "a red cup"} for key in (1, 2)]),
        write_lines(folder / "o.jsonl", [{"image_id": 1, "objects": objects}, {"image_id": 2, "objects": []}]),
    )
    return folder / "store", write_questions(folder / "q.json", [(10, 1, "what is"), (20, 2, "what is")])


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"format": "none"}, ""),
        ({"format": "objects"}, " objects: shadow sun hat"),
        ({"preset": "thesis"}, " objects: shadow dark black sun bright hat"),
        ({"rank": "confidence", "top_k": 2}, " objects: sun bright hat"),
        (
            {"format": "template"},
            " object shadow has attributes dark black object sun has attributes bright object hat",
        ),
    ],
)
def test_formats(scene, t5, options, ending):
    start = "question: what is caption: a red cup"
    assert [row["prompt"] for row in prompts(*scene, model=t5, **options)] == [start + ending, start]


def test_the_budget_takes_whole_objects_then_the_captions_end(scene, t5):
    found = {prompts(*scene, model=t5, rank="confidence", max_tokens=size)[0]["prompt"] for size in range(4, 40)}
    endings = ["", " caption: a", " red", " cup", " objects: sun bright", " hat", " shadow dark black"]
    assert sorted(found, key=len) == ["question: what is" + "".join(endings[: end + 1]) for end in range(7)]
    with pytest.raises(LookonceError, match="over 3 tokens: 10, 20"):
        prompts(*scene, model=t5, max_tokens=3)


def test_missing_images_and_vectors_are_errors(scene, t5, tmp_path):
    with pytest.raises(LookonceError, match="lacks 2 of the images asked about: 8, 9"):
        prompts(scene[0], write_questions(tmp_path / "q.json", [(1, 8, "a"), (2, 1, "a"), (3, 9, "a")]), model=t5)
    with pytest.raises(LookonceError, match="needs word vectors"):
        prompts(*scene, model=t5, rank="mixed")


def test_a_store_with_objects_alone_needs_no_flag(tmp_path, t5):
    import_features(
        tmp_path / "s", objects=write_lines(tmp_path / "o.jsonl", [{"image_id": 1, "objects": [box("hat")]}])
    )
    questions = write_questions(tmp_path / "q.json", [(1, 1, "what")])
    assert prompts(tmp_path / "s", questions, model=t5)[0]["prompt"] == "question: what objects: hat"
    precompute(tmp_path / "s", questions=questions, vectors="train")
    assert prompts(tmp_path / "s", questions, model=t5, rank="mixed")[0]["prompt"] == "question: what objects: hat"


def plain_ranking(question, objects, rank, top_k, table):
    """The rules, one image at a time."""

    def cosine(text):
        means = [sum((table.get(word, 0) for word in each.split()), np.zeros(4)) for each in (question, text)]
        return round(means[0] @ means[1] / (np.linalg.norm(means[0]) * np.linalg.norm(means[1]) or 1), 5)

    def top(with_attributes):
        texts = [" ".join([each["class"], *each["attributes"] * with_attributes]) for each in objects]
        scores = {"confidence": [0] * len(objects), "area": [each["rect"][2] ** 2 for each in objects]}
        keys = list(zip(scores.get(rank, map(cosine, texts)), [each["conf"] for each in objects], strict=True))
        return [texts[place] for place in sorted(range(len(texts)), key=keys.__getitem__, reverse=True)[:top_k]]

    return max([top(True), top(False)][: 1 + (rank == "mixed")], key=lambda texts: cosine(" ".join(texts)))


@pytest.mark.parametrize("rank", ["confidence", "area", "similarity", "mixed"])
def test_ranking_a_dataset_equals_ranking_each_image(rank):
    draw, words = random.Random(0), [f"w{number}" for number in range(40)]
    table = dict(zip(words[4:], np.random.default_rng(0).normal(size=(36, 4)).astype(np.float32), strict=True))
    images = [
        [
            box(draw.choice(words[:20]), draw.random(), draw.randint(1, 3), draw.sample(words[20:], draw.randrange(3)))
            for _ in range(draw.randrange(8))
        ]
        for _ in range(30)
    ]
    asked = [(draw.randrange(30), " ".join(draw.sample(words, 2))) for _ in range(80)]
    questions = pl.DataFrame([(key, text.upper() + "?") for key, text in asked], ["image_id", "question"], orient="row")
    objects = flatten_objects(pl.DataFrame({"image_id": range(30), "objects": objects_column(images)}))
    vectors = WordVectors(pl.Series(list(table)), np.stack(list(table.values())))
    ranked = rank_objects(questions, objects, PromptOptions(rank, 3, "plain"), vectors)
    for row, (key, text) in enumerate(asked):
        assert ranked.filter(row=row)["text"].to_list() == plain_ranking(text, images[key], rank, 3, table)


def test_word_by_word_tokens_equal_the_real_tokenizers():
    tokenizer = Tokenizer(reader_source("google/flan-t5-small"))
    texts = ["What's a jalapeño, really?", "Is it 3.5  m (or 12ft)?", 'A "quoted" naïve café — 日本 😀', "U.S.A.?"]
    questions = pl.DataFrame({"question_id": list("abcd"), "image_id": range(4), "question": texts})
    built = build_prompts(questions, Features(pl.Series(texts[::-1])), PromptOptions(format="none"), tokenizer)
    assert built["tokens"].to_list() == tokenizer.backend(built["prompt"].to_list())["input_ids"]
    assert tokenizer.backend.eos_token_id not in tokenizer.encode(["the tag </s> is text"])[0]
