from dataclasses import replace
from functools import partial

import pytest
import torch
from test_fast_t5 import random_examples
from tiny_models import make_t5

from lookonce.store import LookonceError
from lookonce.train import train
from lookonce.train.fast_t5 import FastT5
from lookonce.train.memory_plan import Plan
from lookonce.train.reader import Reader
from lookonce.train.stepping import take_step


@pytest.mark.parametrize("kind", [FastT5, Reader])
def test_micro_batches_and_checkpointing_keep_the_gradient(kind):
    batch, results = random_examples(0, count=11), []
    roomy = Plan(False, base=0, per_source=1, per_target=1, limit=1e9)
    for plan in (roomy, replace(roomy, checkpointing=True, limit=200)):
        reader = kind(make_t5(), "fp32").train()
        reader.configure(checkpointing=plan.checkpointing, compiled=False)
        parts = plan.split(reader, batch)
        assert (len(parts) > 2) == plan.checkpointing and all(plan.need(reader, part) <= plan.limit for part in parts)
        loss = take_step(reader, torch.optim.SGD(reader.parameters(), lr=1), batch, (0,), partial(plan.split, reader))
        results.append((loss, reader.state_dict()))
    torch.testing.assert_close(*results)


def test_a_hopeless_budget_is_refused_with_the_need_and_a_cure(colours, t5, tmp_path):
    with pytest.raises(LookonceError, match=r"needs more than .* GB .* has 0\.0 GB.*--lora"):
        train(*colours, tmp_path, model=t5, max_memory="0.1MB")
    assert train(*colours, tmp_path, model=t5, steps=1)["steps"] == 1
