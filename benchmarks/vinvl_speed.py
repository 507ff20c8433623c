"""Times the full-size VinVL detector, with seeded weights, beside the same layers written plainly in fp32.

python benchmarks/vinvl_speed.py            # the models alone: needs only torch, torchvision and Pillow
python benchmarks/vinvl_speed.py --command  # also the whole precompute command, for each extra image
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import common
import numpy as np
import plain_vinvl
import torch
from PIL import Image

common.use_checkout()
from lookonce.precompute.vinvl import VinVL, resize  # noqa: E402
from lookonce.store.hardware import choose_hardware  # noqa: E402


def picture(seed):
    """Smooth blobs at COCO's commonest size, which becomes 800 x 600."""
    blobs = np.random.default_rng(seed).integers(0, 256, (12, 16, 3), np.uint8)
    return Image.fromarray(blobs).resize((640, 480), Image.Resampling.BICUBIC)


def measure_model(options, device):
    batch, counts = 1 if device == "cpu" else 8, []
    if options.only == "plain":
        plain = plain_vinvl.PlainVinVL(options.weights, device)

        def detect(images):
            counts.extend(len(plain.detect(resize(image))[0]) for image in images)
    else:
        hardware = choose_hardware(torch, device, options.only)
        detector = VinVL(options.weights, {"variant": "demo", "min_confidence": 0.2}, hardware)

        def detect(images):
            counts.extend(map(len, detector.run(detector.prepare(images))["objects"]))

    batches = [[picture(batch * number + row) for row in range(batch)] for number in range(1 + options.images)]
    times = [common.seconds(lambda images=images: detect(images), device) / batch for images in batches]
    return {"seconds": median(times[1:]), "boxes": np.mean(counts), "peak": common.peak_bytes(device)}


def measure_command(options, folder, device, precision):
    """The difference between a run over one image and a run over several."""
    times = []
    for count in (1, 1 + options.images):
        (photos := Path(tempfile.mkdtemp(dir=folder), "photos")).mkdir()
        for seed in range(count):
            picture(seed).save(photos / f"{seed}.jpg")
        command = ["precompute", photos.with_name("store"), "--images", photos, "--detector", folder / "weights"]
        command += ["--captioner=none", "--vectors=none", f"--device={device}", f"--precision={precision}"]
        started = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        _, failure, usage = os.wait4(subprocess.Popen([sys.executable, "-m", "lookonce.cli", *command], **quiet).pid, 0)
        assert not failure, "precompute failed"
        times.append(time.perf_counter() - started)
    return {"seconds": (times[1] - times[0]) / options.images, "boxes": np.nan, "peak": usage.ru_maxrss * 1024}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=3, help="timed images (batches on a GPU), after one that is not")
    parser.add_argument("--command", action="store_true")
    parser.add_argument("--device")
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("--weights", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    hardware = choose_hardware(torch, options.device, None)
    if options.only:
        print(json.dumps(measure_model(options, hardware.device)))
        return

    peak = common.matrix_peak(hardware.device, torch.float32)
    print(f"{hardware.device}: fp32 matrix peak {peak / 1e9:,.0f} GFLOP/s. Lookonce's default is fp32.")
    print(f"{'way':<16}{'image (s)':>10}{'speed':>8}{'boxes':>7}{'memory (GB)':>13}")
    with tempfile.TemporaryDirectory() as folder:
        weights = plain_vinvl.save_seeded(Path(folder, "weights"))
        precisions = sorted({"fp32", hardware.precision}, reverse=True)
        results = {way: common.in_own_process("--only", way, "--weights", weights) for way in ["plain", *precisions]}
        for precision in precisions if options.command else ():
            results[f"{precision}, command"] = measure_command(options, Path(folder), hardware.device, precision)
    for way, result in results.items():
        speed = results["plain"]["seconds"] / result["seconds"]
        print(f"{way:<16}{result['seconds']:10.3f}{speed:7.2f}x{result['boxes']:7.0f}{result['peak'] / 1e9:13.1f}")


if __name__ == "__main__":
    main()
