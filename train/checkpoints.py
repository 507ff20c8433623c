"""Saving a run's progress, and taking it up again."""

import pickle
from dataclasses import asdict, dataclass

import torch

from lookonce.store.disk import atomically
from lookonce.store.errors import LookonceError, first_line
from lookonce.train.memory_plan import Plan
from lookonce.train.reader import Reader
from lookonce.train.runs import Run
from lookonce.train.stepping import trainable


@dataclass
class Progress:
    """Batches, answers and dropout all follow from the seed and the step, so no random state is kept."""

    plan: Plan
    step: int = 0
    seconds: float = 0.0


def save_checkpoint(run: Run, reader: Reader, optimizer: torch.optim.Optimizer, progress: Progress) -> None:
    state = {"weights": trainable(reader), "optimizer": optimizer.state_dict(), "progress": asdict(progress)}
    with atomically(run.checkpoint) as partial, partial.open("wb") as file:
        torch.save(state, file)


def load_checkpoint(run: Run, reader: Reader, optimizer: torch.optim.Optimizer) -> Progress:
    try:
        state = torch.load(run.checkpoint, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise LookonceError(
            f"{run.checkpoint} cannot be read ({first_line(error)}). Restore it, or delete it to train from the start."
        ) from None
    with torch.no_grad():
        for name, weight in trainable(reader).items():
            weight.copy_(state["weights"].pop(name))
    optimizer.load_state_dict(state["optimizer"])
    return Progress(Plan(**state["progress"].pop("plan")), **state["progress"])
