"""Times a run's answers beside transformers' `generate` on batches sorted by length.

python benchmarks/answer_speed.py RUN QUESTIONS
"""

import argparse

import common
import torch

from lookonce.train import predict, prompts
from lookonce.train.models import load_trained
from lookonce.train.processes import join_processes
from lookonce.train.runs import Run
from lookonce.train.tokenizing import Tokenizer, reader_source

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Run.open)
parser.add_argument("questions")
parser.add_argument("--batch-size", type=int, default=64, help="for generate")
parser.add_argument("--candidates", type=int, help="beams for both; by default the run's")
parser.add_argument("--device")
parser.add_argument("--precision", choices=["fp32", "bf16"])
parser.add_argument("--peer-precision", choices=["fp32", "bf16"], help="for generate; by default the same")
options = parser.parse_args()
run, answers = options.run, {}
count = options.candidates or run.candidates
beams = {"num_beams": count, "length_penalty": 0.0} if count > 1 else {}
_, hardware = join_processes(options.device, options.precision)
peer_precision = options.peer_precision or hardware.precision
rows = prompts(run.store, options.questions, run=run.folder)


@torch.inference_mode()
def generate():
    """From finished prompts, so the peer is spared reading the store. Both load the model."""
    model = load_trained(run, hardware).model.to(torch.bfloat16 if peer_precision == "bf16" else torch.float32)
    tokenizer, ordered = (
        Tokenizer(reader_source(str(run.model_folder))).backend,
        sorted(rows, key=lambda row: row["tokens"]),
    )
    for start in range(0, len(ordered), options.batch_size):
        batch = ordered[start : start + options.batch_size]
        inputs = tokenizer([row["prompt"] for row in batch], padding=True, return_tensors="pt").to(hardware.device)
        tokens = model.generate(**inputs, max_new_tokens=run.max_answer_tokens, do_sample=False, **beams)
        for row, answer in zip(batch, tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True):
            answers[row["question_id"]] = answer.strip()


ours = []
fast = common.seconds(
    lambda: ours.extend(predict(run.folder, options.questions, candidates=count, **vars(hardware))), hardware.device
)
slow = common.seconds(generate, hardware.device)
same = sum(row.get("candidates", [row])[0]["answer"] == answers[row["question_id"]] for row in ours)
print(f"generate in {peer_precision}: {slow:.1f} s. predict on {hardware}: {fast:.1f} s ({slow / fast:.2f}x).")
print(f"{same} of {len(ours)} answers are the same.")
