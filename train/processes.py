"""This process's place among those that `accelerate launch` started."""

from collections.abc import Sequence
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.tracking import get_available_trackers

from lookonce.store.errors import LookonceError, listing
from lookonce.store.hardware import Hardware, Precision, choose_hardware


def join_processes(
    device: str | None, precision: Precision | None, trackers: Sequence[str] = (), folder: Path | None = None
) -> tuple[Accelerator, Hardware]:
    installed = [str(tracker) for tracker in get_available_trackers()]
    if missing := [name for name in trackers if name not in installed]:
        raise LookonceError(
            f"--tracker {listing(missing)} is not installed. Install its package, such as tensorboard or wandb. "
            f"Installed now: {listing(installed) or 'none'}."
        )
    hardware = choose_hardware(torch, device, precision)
    accelerator = Accelerator(
        cpu=hardware.device == "cpu",
        mixed_precision="no",  # each reader casts for itself
        device_placement=False,
        kwargs_handlers=[DistributedDataParallelKwargs(gradient_as_bucket_view=True, broadcast_buffers=False)],
        log_with=list(trackers) or None,
        project_dir=folder,
    )
    if accelerator.num_processes > 1 and hardware.device != "cpu":
        hardware = Hardware(str(accelerator.device), hardware.precision)
    return accelerator, hardware
