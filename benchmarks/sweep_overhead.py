"""Times a sweep of 12 short runs beside the time that they spend training and answering.

python benchmarks/sweep_overhead.py STORE QUESTIONS ANNOTATIONS TEST_QUESTIONS TEST_ANNOTATIONS
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import common

store, *files = sys.argv[1:]
flags = ("--questions", "--annotations", "--test-questions", "--test-annotations")
with tempfile.TemporaryDirectory() as folder:
    command = [sys.executable, "-m", "lookonce.cli", "sweep", store, Path(__file__).with_name("rankings_on_boxes.toml")]
    command += [*(word for pair in zip(flags, files, strict=True) for word in pair), "--out", folder]
    whole = common.seconds(lambda: subprocess.run([*command, "--steps=8", "--seed=0", "--seed=1"], check=True))
    results = [json.loads(path.read_text()) for path in Path(folder).glob("runs/*/result.json")]
work = sum(result["training_seconds"] + result["answering_seconds"] for result in results)
print(f"{len(results)} runs: {whole:.0f} s, of which training and answering {work:.0f} s ({whole / work:.2f}x)")
