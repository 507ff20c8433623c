import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from test_fast_t5 import random_examples
from tiny_models import make_t5
from transformers import AutoModelForSeq2SeqLM

from lookonce.store import LookonceError
from lookonce.store.hardware import Hardware
from lookonce.train import models, train
from lookonce.train.fast_t5 import FastT5
from lookonce.train.memory_plan import Plan
from lookonce.train.memory_probe import held_bytes
from lookonce.train.reader import Reader
from lookonce.train.settings import TrainSettings
from lookonce.train.stepping import take_step
from lookonce.train.tokenizing import reader_source


@pytest.mark.parametrize("kind", [FastT5, Reader])
def test_micro_batches_and_checkpointing_keep_the_gradient(kind):
    batch, results = random_examples(0, count=11), []
    roomy = Plan("nothing", base=0, per_source=1, per_target=1, limit=1e9)
    for plan in (roomy, replace(roomy, recompute="layers", limit=200)):
        reader = kind(make_t5(), "fp32").train()
        reader.configure(plan.recompute)
        parts = plan.split(reader, batch)
        assert (len(parts) > 2) == (plan is not roomy) and all(plan.need(reader, part) <= plan.limit for part in parts)
        loss = take_step(reader, torch.optim.SGD(reader.parameters(), lr=1), batch, (0,), partial(plan.split, reader))
        results.append((loss, reader.state_dict()))
    torch.testing.assert_close(*results)


def test_a_hopeless_budget_is_refused_with_the_need_and_a_cure(colours, t5, tmp_path):
    with pytest.raises(LookonceError, match=r"needs more than .* GB .* has 0\.0 GB.*--lora"):
        train(*colours, tmp_path, model=t5, max_memory="0.1MB")
    assert train(*colours, tmp_path, model=t5, steps=1)["steps"] == 1


def test_the_probe_sees_what_each_kind_of_recomputing_holds():
    reader = FastT5(make_t5(dropout=0.1), "fp32").train()
    nothing, cheap, layers = (held_bytes(reader, 64, kind)[1] for kind in ("nothing", "cheap", "layers"))
    assert nothing > 2 * cheap > 2 * layers > 0
    # For each token, in two layers: the outputs of q, k, v, o, wi and wo.
    assert cheap - layers == pytest.approx(2 * 4 * (3 * 24 + 32 + 64 + 32))


def test_a_real_run_stays_within_its_budget(colours, tmp_path):
    """The limit is set just above what the refusal says is needed, where an error in the estimate would show."""
    command = [sys.executable, "-m", "lookonce.cli", "train", colours[0], "--questions", colours[1], "--annotations"]
    command += [
        colours[2],
        "--out",
        tmp_path,
        "--model=google/flan-t5-small",
        "--steps=3",
        "--hints=0",
        "--batch-size=57",
        "--device=cpu",
    ]

    def messages(gigabytes):
        return subprocess.run([*command, f"--max-memory={gigabytes}GB"], capture_output=True, text=True).stderr

    limit = 0.1
    while needed := re.search(r"needs (?:more than|about) ([0-9.]+) GB", output := messages(limit)):
        limit = round(float(needed[1]) + 0.1, 1)
    assert "To fit" in output and float(re.search(r"Peak memory was ([0-9.]+) GB", output)[1]) <= limit


def test_the_peak_leaves_out_the_parents_size():
    ballast = b"x" * 10**9
    script = "from lookonce.train.budget import Budget; print(Budget.of('cpu', None).peak())"
    assert int(subprocess.check_output([sys.executable, "-c", script])) < len(ballast)


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_frozen_weights_read_one_at_a_time_are_transformers_own(name):
    folder, _ = reader_source(name).fetch()
    run = SimpleNamespace(settings=TrainSettings(name, lora=4), model_folder=None)
    ours = models._load(run, folder, Hardware("cpu", "bf16"))
    plain = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.bfloat16)
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert ours.config.scale_decoder_outputs == plain.config.scale_decoder_outputs
