"""Times one training step beside transformers, on the same batches, loss and dropout rate.

    python benchmarks/train_step.py --model t5-base --tokens 155

Each way takes turns with the baseline, step by step, so that a machine's slow spells fall on both.
It needs only torch and transformers. Weights are seeded and nothing is downloaded, unless --pretrained is given.
"""

import argparse
import json
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from statistics import median

import common
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import T5Config, T5ForConditionalGeneration
from transformers.utils import logging

common.use_checkout()
from lookonce.store.hardware import choose_hardware  # noqa: E402
from lookonce.train.examples import Example  # noqa: E402
from lookonce.train.fast_t5 import FastT5  # noqa: E402
from lookonce.train.step_graphs import StepGraphs  # noqa: E402
from lookonce.train.stepping import make_optimizer, take_step  # noqa: E402

MODELS = {
    "t5-base": ("google-t5/t5-base", {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}),
    "flan-t5-small": (
        "google/flan-t5-small",
        {"d_ff": 1024, "num_layers": 8, "num_heads": 6, "feed_forward_proj": "gated-gelu"},
    ),
}
WAYS = ["tuned", "lookonce", "lookonce-compiled", "tuned-compiled", "thesis"]
BATCH, DROPOUT, THESIS_PADDING = 24, 0.1, 192


def make_batch(tokens, seed):
    """As grouping by length leaves OK-VQA: prompts within three tokens of each other, and answers of two to five.

    The longest of each is always there, so that the compiled peer meets only one shape.
    """
    draw = np.random.default_rng(seed)
    sources = [tokens, *(tokens - draw.integers(4, size=BATCH - 1))]
    targets = [5, *draw.choice([2, 3, 4, 5], BATCH - 1, p=[0.45, 0.3, 0.17, 0.08])]
    return [
        Example(draw.integers(3, 32000, source), ((*draw.integers(3, 32000, target - 1).tolist(), 1),), (1.0,))
        for source, target in zip(sources, targets, strict=True)
    ]


def make_model(options):
    name, sizes = MODELS[options.model]
    if options.pretrained:
        return T5ForConditionalGeneration.from_pretrained(name, dtype=torch.float32, dropout_rate=DROPOUT)
    torch.manual_seed(0)
    model = T5ForConditionalGeneration(T5Config(**sizes, dropout_rate=DROPOUT, decoder_start_token_id=0))
    if options.model.startswith("flan"):
        model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.detach().clone())
    return model


def lookonce_step(model, precision, compiled):
    reader = FastT5(model, precision)
    reader.configure("nothing", compiled=compiled)
    optimizer = make_optimizer(reader, 5e-5)
    take = (
        StepGraphs(reader, optimizer).take_step
        if model.device.type == "cuda"
        else partial(take_step, reader, optimizer)
    )
    return lambda batch, step: take(batch, (0, step))


def transformers_step(model, precision, compiled, as_thesis):
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=not as_thesis)
    device, use_bf16 = model.device, precision == "bf16" and not as_thesis
    if compiled:
        for block in [*model.encoder.block, *model.decoder.block]:
            block.compile()

    def padded(rows, length, filler):
        return torch.tensor([[*row, *[filler] * (length - len(row))] for row in rows], device=device)

    def step(batch, _):
        length = max(THESIS_PADDING * as_thesis, *(len(example.source) for example in batch))
        sources = padded([example.source.tolist() for example in batch], length, 0)
        labels = padded([example.targets[0] for example in batch], 5, -100)
        with torch.autocast(device.type, torch.bfloat16) if use_bf16 else nullcontext():
            loss = model(sources, attention_mask=sources != 0, labels=labels, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def serve(options, hardware):
    """Takes one step for each line of input, and reports on it."""
    model, compiled = make_model(options).to(hardware.device).train(), options.only.endswith("compiled")
    if options.only.startswith("lookonce"):
        step = lookonce_step(model, hardware.precision, compiled)
    else:
        step = transformers_step(model, hardware.precision, compiled, options.only == "thesis")
    for number in map(int, sys.stdin):
        # Counting slows a step, so only the untimed first one is counted. A compiled step cannot be.
        with FlopCounterMode(display=False) if number == 0 and not compiled else nullcontext() as counter:
            seconds = common.seconds(partial(step, make_batch(options.tokens, number), number), hardware.device)
        flops = counter.get_total_flops() if counter else None
        print(json.dumps({"seconds": seconds, "flops": flops, "peak": common.peak_bytes(hardware.device)}), flush=True)


@contextmanager
def stepper(way):
    """Each way has its own process, so that peaks stay separate."""
    command = [sys.executable, *sys.argv, "--only", way]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def step(number):
            print(number, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield step


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, default="t5-base")
    parser.add_argument("--tokens", type=int, default=155)
    parser.add_argument("--steps", type=int, default=3, help="timed steps, after one that is not; 20 suit a GPU")
    parser.add_argument("--pretrained", action="store_true", help="real weights, whose ReLU units mostly do not fire")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS, help="the first is the baseline")
    parser.add_argument("--device")
    parser.add_argument("--precision", choices=["fp32", "bf16"])
    parser.add_argument("--only", help=argparse.SUPPRESS)
    options = parser.parse_args()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    hardware = choose_hardware(torch, options.device, options.precision)
    if options.only:
        serve(options, hardware)
        return

    peak = common.matrix_peak(hardware.device, torch.bfloat16 if hardware.precision == "bf16" else torch.float32)
    weights = "pretrained" if options.pretrained else "seeded"
    print(f"{options.model}, {weights}, {options.tokens} tokens, {hardware}, matrix peak {peak / 1e9:,.0f} GFLOP/s")
    print(f"{'way':<18}{'step (s)':>9}{'speed':>8}{'GFLOP':>8}{'of peak':>9}{'memory (GB)':>13}{'first step (s)':>16}")
    flops = {}

    def show(way, first, steps, speed):
        flops[way] = first["flops"] or flops.get(way.removesuffix("-compiled"), float("nan"))
        seconds = median(step["seconds"] for step in steps)
        print(
            f"{way:<18}{seconds:9.3f}{speed:7.2f}x{flops[way] / 1e9:8.0f}{flops[way] / seconds / peak:9.0%}"
            f"{steps[-1]['peak'] / 1e9:13.1f}{first['seconds']:16.1f}",
            flush=True,
        )

    with stepper(options.ways[0]) as baseline:
        baseline_first = baseline(0)
        for way in options.ways[1:]:
            with stepper(way) as step:
                first, turns = step(0), [(baseline(number), step(number)) for number in range(1, 1 + options.steps)]
            if not flops:
                show(options.ways[0], baseline_first, [theirs for theirs, _ in turns], 1)
            speed = median(theirs["seconds"] / ours["seconds"] for theirs, ours in turns)
            show(way, first, [ours for _, ours in turns], speed)


if __name__ == "__main__":
    main()
