"""The peak memory and step time of `train --preset thesis` under each budget, beside a run that has none.

    python benchmarks/memory_budget.py STORE QUESTIONS ANNOTATIONS

The peak is the whole process's, as Linux reports it to this parent. Every run takes the same batches.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

BUDGETS = ["6GB", "5.4GB", "5.3GB", "2.4GB --lora 16", "2.3GB --lora 16"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
parser.add_argument("questions")
parser.add_argument("annotations")
parser.add_argument("--steps", type=int, default=5, help="timed steps, after one that is not")
parser.add_argument("--budgets", nargs="+", default=BUDGETS, help="each is a --max-memory, and any other options")
options = parser.parse_args()


def measure(flags):
    """The peak in bytes and the mean step in seconds, or None if the run is refused."""
    with TemporaryDirectory(dir=".") as folder:
        run = Path(folder, "run")
        command = [sys.executable, "-m", "lookonce.cli", "train", options.store, "--out", run, "--preset", "thesis"]
        command += ["--questions", options.questions, "--annotations", options.annotations]
        process = subprocess.Popen([*command, "--steps", str(1 + options.steps), *flags])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            return None
        first, *_, last = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return 1024 * usage.ru_maxrss, (last["seconds"] - first["seconds"]) / options.steps


unbounded = measure([])
for budget in [None, *options.budgets]:
    if found := measure(["--max-memory", *budget.split()]) if budget else unbounded:
        peak, step = found
        print(
            f"{budget or 'no budget'}: {peak / 1e9:.2f} GB, {step:.1f} s a step ({step / unbounded[1]:.2f}x)",
            flush=True,
        )
    else:
        print(f"{budget}: did not train", flush=True)
