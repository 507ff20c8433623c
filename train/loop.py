"""The training loop: steps, the log, held-out scores and checkpoints."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Any

import torch
from accelerate import Accelerator

from lookonce.store.errors import LookonceError
from lookonce.store.messages import progress as progress_bar
from lookonce.store.messages import say
from lookonce.train.budget import Budget
from lookonce.train.checkpoints import Progress, load_checkpoint, save_checkpoint
from lookonce.train.examples import Example, batches, hardest_batch, total_steps
from lookonce.train.fast_t5 import FastT5
from lookonce.train.memory_plan import Plan
from lookonce.train.reader import Reader
from lookonce.train.runs import Run
from lookonce.train.step_graphs import StepGraphs
from lookonce.train.stepping import learning_rate, make_optimizer, take_step, trainable

CHECKPOINT_EVERY_SECONDS = 180.0
_SCORES_PER_RUN = 4
# Reading a loss makes the processor wait for the GPU, so losses are read several steps at a time.
_GPU_STEPS_PER_LOOK = 20


def fit(
    run: Run,
    reader: Reader,
    examples: Sequence[Example],
    plan: Plan,
    budget: Budget,
    accelerator: Accelerator,
    compiled: bool,
    score_holdout: Callable[[], float] | None,
) -> None:
    settings, total = run.settings, total_steps(len(examples), run.settings)
    optimizer = make_optimizer(reader)
    progress = _resume(run, reader, optimizer, plan) if run.checkpoint.exists() else Progress(plan)
    reader.configure(progress.plan.recompute, compiled=compiled)
    reader.register_forward_pre_hook(lambda module, inputs: budget.make_room(progress.plan.need(module, inputs[0])))
    take = _stepper(reader, optimizer, progress.plan, hardest_batch(examples, settings), accelerator)
    if accelerator.is_main_process:
        run.save()
        run.rewind_log(progress.step)

    stream = batches(examples, settings, progress.step)
    per_look = 1 if reader.model.device.type == "cpu" else _GPU_STEPS_PER_LOOK
    score_every = math.ceil(total / _SCORES_PER_RUN)
    saved_at = time.monotonic()
    started = saved_at - progress.seconds
    with (
        _tracking(run, accelerator),
        _stop_requests() as stop,
        progress_bar("Training", total, "steps", progress.step) as bar,
    ):
        while progress.step < total:
            count = min(per_look, total - progress.step, score_every - progress.step % score_every)
            rates, losses = [learning_rate(progress.step + ahead, total, settings) for ahead in range(count)], []
            for step, (rate, batch) in enumerate(zip(rates, islice(stream, count), strict=True), progress.step):
                optimizer.param_groups[0]["lr"] = rate
                reader.epoch = step // math.ceil(len(examples) / settings.batch_size)
                losses.append(take(batch, (settings.seed, step)))
            # The request travels with the losses, so that every process stops at the same step.
            shared = torch.stack([*losses, losses[0].new_tensor(float(stop.is_set()))])
            *values, stopping = accelerator.reduce(shared, "mean").tolist()
            entries: list[dict[str, Any]] = [
                {"step": step, "loss": loss, "lr": rate}
                for step, (loss, rate) in enumerate(zip(values, rates, strict=True), progress.step + 1)
            ]
            progress.step += count
            is_last = progress.step == total
            is_due = not is_last and (stopping or time.monotonic() - saved_at >= CHECKPOINT_EVERY_SECONDS)
            if not all(map(math.isfinite, values)) or ((is_due or is_last) and not _weights_are_finite(reader)):
                raise _diverged(run, progress.step)

            if score_holdout and (is_last or progress.step % score_every == 0):
                entries[-1]["holdout_accuracy"] = accuracy = score_holdout()
                say(f"Step {progress.step:,}: {accuracy:.2f} on the held-out questions.")
            entries[-1]["seconds"] = progress.seconds = round(time.monotonic() - started, 3)
            bar.set_postfix(loss=f"{values[-1]:.3f}", refresh=False)
            bar.update(count)
            if accelerator.is_main_process:
                run.log(entries)
                for entry in entries:
                    accelerator.log({name: value for name, value in entry.items() if name != "step"}, entry["step"])
                if is_due:
                    save_checkpoint(run, reader, optimizer, progress)
            saved_at = time.monotonic() if is_due else saved_at
            if stopping and not is_last:
                say(f"Saved step {progress.step:,}. The same command goes on from there.")
                raise KeyboardInterrupt


def _stepper(
    reader: Reader, optimizer: torch.optim.Optimizer, plan: Plan, hardest: Sequence[Example], accelerator: Accelerator
) -> Callable[[Sequence[Example], Sequence[int]], torch.Tensor]:
    """From a batch and its seed to its loss."""
    process, processes = accelerator.process_index, accelerator.num_processes
    is_whole = processes == 1 and plan.recompute == "nothing"
    if isinstance(reader, FastT5) and reader.model.device.type == "cuda" and is_whole:
        padded = reader.pack(hardest, few_shapes=True)
        # The graphs' memory is set aside, beside what the first step of each shape takes.
        if 2 * plan.need_for(len(padded.tokens), len(padded.trees.tokens)) <= plan.limit:
            return StepGraphs(reader, optimizer).take_step
    model = accelerator.prepare_model(reader) if processes > 1 else reader
    return partial(take_step, model, optimizer, split=partial(plan.split, reader), process=process, processes=processes)


def _resume(run: Run, reader: Reader, optimizer: torch.optim.Optimizer, plan: Plan) -> Progress:
    """The micro-batches decide the dropout and the rounding, so the earlier plan is kept unless memory is now less."""
    progress = load_checkpoint(run, reader, optimizer)
    say(f"Going on from step {progress.step:,}.")
    if plan.limit < progress.plan.limit:
        progress.plan = plan
    return progress


def _weights_are_finite(reader: Reader) -> bool:
    return bool(torch.stack([weight.detach().sum() for weight in trainable(reader).values()]).isfinite().all())


def _diverged(run: Run, step: int) -> LookonceError:
    kept = "The last good checkpoint is kept. " if run.checkpoint.exists() else ""
    return LookonceError(
        f"The loss or the weights of {run.folder} stopped being finite by step {step:,}. {kept}"
        f"Train with an --lr below {run.settings.lr:g}, into another --out."
    )


@contextmanager
def _tracking(run: Run, accelerator: Accelerator) -> Iterator[None]:
    accelerator.init_trackers("lookonce", asdict(run.settings) | asdict(run.prompts))
    try:
        yield
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C or a scheduler's SIGTERM asks the loop to save and stop. A second Ctrl-C stops it at once."""
    stop = threading.Event()
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.getsignal(number) for number in signals}

    def request(number: int, _frame: object) -> None:
        # A launcher passes on the Ctrl-C that its workers have already had from the terminal.
        if stop.is_set() and number == signal.SIGINT and not torch.distributed.is_initialized():
            raise KeyboardInterrupt
        stop.set()

    for number in earlier:
        signal.signal(number, request)
    try:
        yield stop
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
