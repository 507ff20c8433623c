"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from types import ModuleType

# Lookonce asks for huge pages. Every peer gets them too.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def use_checkout():
    """Lets the model code be imported from this checkout with no install, and without the store's dependencies."""
    for name in ["", "store", "precompute", "train"]:
        package = sys.modules[f"lookonce.{name}".rstrip(".")] = ModuleType(f"lookonce.{name}")
        package.__path__ = [str(Path(__file__).parents[1] / name)]


def seconds(work, device="cpu"):
    wait = sys.modules["torch"].cuda.synchronize if device.startswith("cuda") else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def peak_bytes(device="cpu"):
    import torch

    from lookonce.train.budget import Budget

    return Budget(torch.device(device), 0).peak()


def matrix_peak(device, dtype):
    """The best rate seen on a large product, in operations a second."""
    import torch

    size = 8192 if device.startswith("cuda") else 2048
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)
    return 2 * size**3 / min(seconds(lambda: left @ right, device) for _ in range(8))


def in_own_process(*arguments):
    """Reruns this script with more arguments, and returns the JSON on its last line. Peaks then stay separate."""
    done = subprocess.run([sys.executable, *sys.argv, *arguments], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])
