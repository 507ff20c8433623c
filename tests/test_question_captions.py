"""On SmolVLM's real weights, with small pictures."""

from importlib.resources import files
from unittest.mock import Mock

import pytest
import torch
from PIL import Image
from samples import write_json, write_photo, write_questions
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.models.idefics3.modeling_idefics3 import Idefics3VisionTransformer

from lookonce.precompute import head_attention, look_at, precompute
from lookonce.precompute.recipes import DEFAULT_MODELS, Recipe
from lookonce.precompute.stages import load_stage
from lookonce.store import LookonceError, Store, export, verify
from lookonce.train import ask, prompts, train

NO_OTHERS = {"detector": "none", "vectors": "none"}


def sample(name):
    return Image.open(str(files("skimage") / "data" / name)).convert("RGB")


def test_each_question_gets_a_caption_from_one_look(tmp_path, t5, monkeypatch):
    looks, forward = [], Idefics3VisionTransformer.forward

    def counted(self, pixel_values, **options):
        looks.extend(pixel_values)
        return forward(self, pixel_values, **options)

    def run(*rows):
        looks.clear()
        asked = write_questions(tmp_path / "q.json", rows)
        result = precompute(store, photo.parent, asked, question_captions=True, **NO_OTHERS)
        return result["computed"], result["cached"], len(looks)

    def captions():
        return [row["prompt"].partition("caption: ")[2] for row in prompts(store, tmp_path / "q.json", model=t5)]

    monkeypatch.setattr(Idefics3VisionTransformer, "forward", counted)
    store, photo = tmp_path / "store", write_photo(tmp_path / "photos" / "a.png")
    sample("chelsea.png").save(photo)
    first, second = (1, "a", "What colour are the eyes?"), (2, "a", "What <image> animal is this?")
    assert run(first, second) == (1, 0, 1)
    assert "eyes" in captions()[0] and "cat" in captions()[1]
    assert run(first, second) == (0, 1, 0)
    assert run(first, (2, "a", "What is in the cup?")) == (1, 0, 1)
    sample("coffee.png").save(photo)
    assert run(first, (2, "a", "What is in the cup?")) == (1, 0, 1)
    assert "coffee" in captions()[1] and "cat" not in captions()[0]
    assert verify(store)["ok"] and len(export(store, tmp_path / "out.jsonl")["files"]) == 2

    answers = write_json(tmp_path / "a.json", [{"question_id": key, "answers": ["red"]} for key in (1, 2)])
    train(store, tmp_path / "q.json", answers, tmp_path / "run", model=t5, steps=1)
    assert "coffee" in ask(tmp_path / "run", photo, "What drink is it?", look=look_at)["prompt"]


def test_a_model_that_cannot_read_a_question_is_refused(tmp_path, captioner):
    photos, asked = (
        write_photo(tmp_path / "photos" / "a.png").parent,
        write_questions(tmp_path / "q.json", [(1, "a", "Why?")]),
    )
    with pytest.raises(LookonceError, match="needs a chat vision model"):
        precompute(tmp_path / "store", photos, asked, captioner=captioner, question_captions=True, **NO_OTHERS)
    assert not Store.open(tmp_path / "store").sets


def test_encoding_pictures_apart_gives_transformers_captions():
    model = load_stage(Recipe("captions", DEFAULT_MODELS["captions"].name, {}, "fp32"), "cpu").model
    pictures = [sample("chelsea.png"), sample("coffee.png")]
    ours = model.run(model.prepare(pictures))
    model.encodes_apart = False
    assert ours == model.run(model.prepare(pictures))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 9), (9, 9), (768, 768)])
def test_attention_by_head_equals_torchs(queries, keys, causal, masked):
    torch.manual_seed(0)
    module = torch.nn.Module()
    module.is_causal, module.num_key_value_groups = causal, 3
    mask = torch.rand(2, 1, queries, keys).index_fill(3, torch.tensor(0), 1) > 0.3 if masked else None
    inputs = (module, torch.randn(2, 6, queries, 8), *torch.randn(2, 2, 2, keys, 8), mask)
    torch.testing.assert_close(
        head_attention.attend(*inputs, scaling=0.3), sdpa_attention_forward(*inputs, scaling=0.3)
    )


@pytest.mark.parametrize(
    ("capabilities", "dtype", "by_head"),
    [
        (["avx512_bf16"], torch.bfloat16, True),
        (["avx512_bf16"], torch.float32, False),
        (["avx512_bf16", "amx_bf16"], torch.bfloat16, False),
        ([], torch.bfloat16, False),
    ],
)
def test_attention_goes_by_head_only_in_native_bf16_without_amx(capabilities, dtype, by_head, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(capabilities, True))
    head_attention.use_where_faster(model := Mock(device=torch.device("cpu"), dtype=dtype))
    assert model.set_attn_implementation.called == by_head
