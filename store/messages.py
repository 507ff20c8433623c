"""Messages and progress, on standard error."""

import os
import sys

from tqdm import tqdm


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    if is_main_process():
        tqdm.write(message, file=sys.stderr)


def progress(label: str, total: int | None, unit: str, done: int = 0, *, quiet: bool = False) -> tqdm:
    """A bar with the rate and the time left. It redraws rarely when it writes to a log file."""
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=f" {unit}",
        file=sys.stderr,
        mininterval=0.2 if sys.stderr.isatty() else 10,
        smoothing=0.05,
        dynamic_ncols=True,
        disable=quiet or not is_main_process(),
    )
