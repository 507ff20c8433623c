"""The fast forward pass against transformers' own."""

from functools import partial

import numpy as np
import pytest
import torch
from tiny_models import make_t5
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from lookonce.train.dropout import draw_noise, zero_some
from lookonce.train.examples import Example
from lookonce.train.fast_t5 import FastT5
from lookonce.train.reader import Reader
from lookonce.train.step_graphs import StepGraphs
from lookonce.train.stepping import make_optimizer, take_step

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NO_GPU)]


def random_examples(seed, count=5):
    draw = np.random.default_rng(seed)
    examples = []
    for _ in range(count):
        # Few distinct tokens, so that answers share prefixes.
        targets = {(*draw.integers(3, 6, draw.integers(4)).tolist(), 1) for _ in range(draw.integers(1, 5))}
        weights = draw.dirichlet(np.ones(len(targets))).tolist()
        examples.append(Example(draw.integers(1, 96, draw.integers(1, 40)), tuple(targets), tuple(weights)))
    return examples


def loss_and_gradients(reader, examples, seed=0):
    reader.zero_grad()
    loss = reader(examples, seed) / sum(example.expected_tokens for example in examples)
    loss.backward()
    return {"loss": loss.detach()} | {name: weight.grad for name, weight in reader.model.named_parameters()}


def assert_same(found, expected, tolerance=1e-4):
    """Relative to each tensor's largest element."""
    for name, value in expected.items():
        assert (found[name] - value).abs().max() <= tolerance * value.abs().max() + 1e-9, name


def spelled(tokens):
    """Without what starts, ends and pads an answer."""
    return [token for token in tokens if token > 1]


def greedy(reader, sources):
    [rows] = reader.answer([sources], 8)
    return [*map(spelled, rows)]


def assert_same_candidates(fast, plain, sources, count):
    [found], [expected] = (reader.candidates([sources], count, 8) for reader in (fast, plain))
    for ours, theirs in zip(found, expected, strict=True):
        assert [spelled(tokens) for tokens, _ in ours] == [spelled(tokens) for tokens, _ in theirs]
        assert [chance for _, chance in ours] == pytest.approx([chance for _, chance in theirs], rel=1e-3, abs=0)
    return found


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_equals_transformers_on_random_batches(gated, seed, device):
    model, examples = make_t5(gated).to(device), random_examples(seed, count=1 + 3 * seed)
    fast, plain = FastT5(model, "fp32"), Reader(model, "fp32")
    assert_same(loss_and_gradients(fast, examples), loss_and_gradients(plain, examples))
    sources = [example.source for example in examples]
    assert greedy(fast, sources) == greedy(plain, sources)
    assert_same_candidates(fast, plain, sources, 2 + seed)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("count", [2, 5, 20])
def test_candidates_that_end_at_different_steps_equal_transformers(count, device):
    fast, examples = FastT5(make_t5().to(device), "fp32"), random_examples(0, count=12)
    optimizer = torch.optim.AdamW(fast.parameters(), 1e-2)
    for step in range(20):
        take_step(fast, optimizer, examples, (0, step))
    plain, sources = Reader(fast.model, "fp32"), [example.source for example in examples]
    found = assert_same_candidates(fast, plain, sources, count)
    assert len({len(spelled(tokens)) for best in found for tokens, _ in best}) > 2
    assert greedy(fast, sources) == greedy(plain, sources)


@pytest.mark.parametrize("seed", range(4))
def test_filling_a_batch_up_to_a_common_shape_changes_nothing(seed):
    reader, examples = FastT5(make_t5(), "fp32"), random_examples(seed, count=1 + 3 * seed)
    losses = [reader.packed_loss(reader.pack(examples, few_shapes), 0) for few_shapes in (False, True)]
    plain, filled = (dict(enumerate([loss, *torch.autograd.grad(loss, [*reader.parameters()])])) for loss in losses)
    assert_same(filled, plain)


def losses_of_steps(dropout, way):
    reader, losses = FastT5(make_t5(dropout=dropout).cuda(), "fp32").train(), []
    optimizer = make_optimizer(reader)
    graphs = StepGraphs(reader, optimizer)
    for step in range(24):
        optimizer.param_groups[0]["lr"] = 1e-4 * (1 + step % 5)
        if way == "never replayed":
            graphs.recordings.clear()
        take = partial(take_step, reader, optimizer) if way == "plain" else graphs.take_step
        losses.append(take(random_examples(step), (0, step)))
    assert way != "graphs" or sum(map(bool, graphs.recordings.values())) > 1
    return torch.stack(losses)


@NO_GPU
@pytest.mark.parametrize(("dropout", "other"), [(0.0, "plain"), (0.1, "never replayed")])
def test_cuda_graphs_take_the_same_steps(dropout, other):
    torch.testing.assert_close(losses_of_steps(dropout, "graphs"), losses_of_steps(dropout, other), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_equals_transformers_on_real_weights(name):
    model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32, dropout_rate=0.0).train()
    encode = AutoTokenizer.from_pretrained(name).encode
    rows = {
        "question: What drink is this? caption: A cup on a saucer. objects: cup spoon": ["coffee", "hot coffee", "tea"],
        "question: What animal is this? caption: A cat.": ["cat"],
        "translate English to German: The house is small. " * 12: ["Das Haus ist klein", "Das Haus"],
    }
    examples = [
        Example(
            np.array(encode(text)), tuple(tuple(encode(each)) for each in answers), (1 / len(answers),) * len(answers)
        )
        for text, answers in rows.items()
    ]
    fast, plain = FastT5(model, "fp32"), Reader(model, "fp32")
    assert_same(loss_and_gradients(fast, examples), loss_and_gradients(plain, examples))
    sources = [example.source for example in examples]
    assert greedy(fast.eval(), sources) == greedy(plain, sources)
    assert_same_candidates(fast, plain, sources, 5)


def test_all_answers_at_once_is_the_mean_of_transformers_loss_on_each():
    model, [example] = make_t5(), random_examples(4, count=1)
    assert len(example.targets) > 1
    expected = sum(
        weight * len(target) * model(torch.tensor(example.source[None]), labels=torch.tensor([target])).loss
        for target, weight in zip(example.targets, example.weights, strict=True)
    )
    torch.testing.assert_close(FastT5(model, "fp32")([example], 0), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_is_close_to_fp32(device):
    model, examples = make_t5(gated=True).to(device), random_examples(0)
    assert_same(*(loss_and_gradients(FastT5(model, kind), examples) for kind in ("bf16", "fp32")), tolerance=0.1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("way", ["cheap", "layers", "compiled"])
def test_speed_and_memory_options_keep_the_gradient_and_the_dropout(way, device):
    reader, examples = FastT5(make_t5(dropout=0.1).to(device), "fp32").train(), random_examples(0)
    expected = loss_and_gradients(reader, examples)
    assert loss_and_gradients(reader, examples, seed=1)["loss"] != expected["loss"]
    reader.configure("nothing" if way == "compiled" else way, compiled=way == "compiled")
    assert_same(loss_and_gradients(reader, examples), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("rate", [0.001, 0.1, 0.5])
def test_dropout_has_the_rate_asked_for(rate, device):
    noises = draw_noise([(1001,)] * 2000, rate, (0,), torch.device(device))
    kept = torch.stack([zero_some(torch.ones(1001, device=device), noise) for noise in noises])
    assert 1 - kept.mean().item() == pytest.approx(rate, abs=3 * (rate / kept.numel()) ** 0.5 + 1.5e-4)


@pytest.mark.parametrize("gated", [False, True])
def test_every_dropout_is_scaled_as_in_transformers(gated, monkeypatch):
    """With nothing dropped on either side, only the scales are left, and a missing one would show."""
    model, examples = make_t5(gated, dropout=0.2).train(), random_examples(0)
    for part in (model, model.encoder, model.decoder):
        part.config._attn_implementation = "eager"
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda states, p, *_, **__: states / (1 - p))
    monkeypatch.setattr("lookonce.train.fast_t5.draw_noise", lambda shapes, _, *rest: draw_noise(shapes, 0, *rest))
    assert_same(*(loss_and_gradients(kind(model, "fp32"), examples) for kind in (FastT5, Reader)))


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_sparse_layers_equal_dense_ones(dropout, monkeypatch):
    monkeypatch.setattr("lookonce.train.sparse_relu._MOST_FIRING", 1)
    monkeypatch.setattr("lookonce.train.fast_t5._FEWEST_SPARSE_TOKENS", 1)
    reader, examples = FastT5(make_t5(dropout=dropout), "fp32").train(), random_examples(0)
    reader.model.encoder.block[0].layer[1].DenseReluDense.wi.weight.data.zero_()  # a layer in which nothing fires
    reader.configure("nothing", sparse=False)
    expected = loss_and_gradients(reader, examples)
    for recompute in ("nothing", "cheap", "layers"):
        reader.configure(recompute)
        assert_same(loss_and_gradients(reader, examples), expected)
