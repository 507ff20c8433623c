"""Times OSCAR at BERT-base size, with seeded weights, beside decoding that re-encodes everything at each step.

    python benchmarks/oscar_speed.py

Seeded weights never end a caption, so both take all 19 steps. It needs only torch and transformers.
"""

import argparse
import tempfile
from pathlib import Path

import common
import numpy as np
import plain_oscar
import torch

common.use_checkout()
from lookonce.precompute.oscar import Oscar  # noqa: E402
from lookonce.store.hardware import choose_hardware  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--images", type=int, default=32)
parser.add_argument("--device")
parser.add_argument("--precision", choices=["fp32", "bf16"])
options = parser.parse_args()
hardware = choose_hardware(torch, options.device, options.precision)

draw = np.random.default_rng(0)
tags = [[f"label{number}" for number in draw.integers(1594, size=40)] for _ in range(options.images)]
regions = list(draw.random((options.images, 40, 2054), np.float32))
with tempfile.TemporaryDirectory() as folder:
    plain = plain_oscar.save_seeded(Path(folder)).to(hardware.device)
    ours = Oscar(Path(folder), {"beams": 5, "tag_slots": 30, "max_regions": 50}, hardware)

ours.search(tags[:1], regions[:1])
fast = common.seconds(lambda: ours.search(tags, regions), hardware.device) / options.images
with torch.autocast(plain.device.type, torch.bfloat16, enabled=hardware.precision == "bf16"):
    slow = common.seconds(lambda: plain_oscar.search(plain, ours.tag_tokens(tags[0]), regions[0], 5), hardware.device)
print(f"{hardware}, 5 beams, 40 regions: re-encoding {slow:.2f} s an image, Lookonce {fast:.3f} s ({slow / fast:.1f}x)")
