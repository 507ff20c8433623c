"""Loading a reader within the memory budget, training it, and saving it."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean

from accelerate import Accelerator

from lookonce.store.hardware import Hardware
from lookonce.store.messages import say
from lookonce.store.vqa_accuracy import vqa_accuracy
from lookonce.train.budget import Budget, gigabytes
from lookonce.train.dataset import Dataset, token_arrays
from lookonce.train.decoding import Decoder
from lookonce.train.examples import hardest_batch, total_steps
from lookonce.train.hints import HintPool
from lookonce.train.loop import fit
from lookonce.train.memory_plan import make_plan, refuse_if_hopeless
from lookonce.train.models import count_weights, load_pretrained, save_trained
from lookonce.train.runs import Run
from lookonce.train.tokenizing import Tokenizer, reader_source


def fit_reader(
    run: Run,
    folder: Path,
    dataset: Dataset,
    tokenizer: Tokenizer,
    accelerator: Accelerator,
    hardware: Hardware,
    wanted_memory: int | None,
    compiled: bool | None,
    keep_model: bool,
) -> Decoder:
    budget = Budget.of(hardware.device, wanted_memory)
    refuse_if_hopeless(run, count_weights(reader_source(run.settings.model), folder), budget)
    reader = load_pretrained(run, folder, hardware, tokenizer, dataset.spelling)
    steps, examples = total_steps(len(dataset.examples), run.settings), dataset.examples
    say(
        f"Training {run.settings.model} on {len(examples):,} questions for {steps:,} steps, on {hardware}. "
        f"{len(dataset.held_out):,} are held out, and {dataset.cut:,} prompts were cut to fit."
    )
    hardest = hardest_batch(examples, run.settings)[:: accelerator.num_processes]
    plan = make_plan(run, reader, hardest, budget)
    parts = plan.split(reader, hardest)
    if compiled and not reader.can_compile:
        say("Only T5 models without LoRA can be compiled. This one runs as it is.")

    # Without gradients, answering several micro-batches' worth of tokens takes less memory than training on one.
    tokens = None if len(parts) == 1 else 4 * reader.cells(parts[0])[0]
    decoder = Decoder(reader, dataset.spelling, run.max_answer_tokens, accelerator, tokens)

    def score_holdout() -> float:
        reader.eval()
        answers = decoder.answers(token_arrays(dataset.held_out))
        reader.train()
        return round(100 * fmean(map(vqa_accuracy, answers, dataset.held_out["answers"].to_list())), 2)

    fit(
        run,
        reader,
        examples,
        plan,
        budget,
        accelerator,
        bool(compiled),
        score_holdout if len(dataset.held_out) else None,
    )
    if keep_model and accelerator.is_main_process:
        if run.prompts.hints:
            HintPool.of(dataset.prompts, run.settings.holdout).save(run.folder)
        save_trained(run, reader, tokenizer)
        run.checkpoint.unlink(missing_ok=True)
    accelerator.wait_for_everyone()
    say(f"Saved {run.model_folder}. " * keep_model + f"Peak memory was {gigabytes(budget.peak())}.")
    return replace(decoder, reader=reader.eval(), show_progress=True)
