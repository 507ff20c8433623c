"""Plain torch checkpoints, read without running code from them, and checked tensor by tensor."""

import pickle
from pathlib import Path

import torch
from torch import Tensor

from lookonce.precompute.old_checkpoints import MAGIC, read_old_checkpoint
from lookonce.store.errors import LookonceError, first_line


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                is_old = file.peek(len(MAGIC)).startswith(MAGIC)
                size = path.stat().st_size
                saved = read_old_checkpoint(file, size) if is_old else torch.load(file, "cpu", weights_only=True)
        except pickle.UnpicklingError:
            raise self.error("it is not a file of tensors alone, and loading anything else could run code") from None
        except (RuntimeError, EOFError, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise self.error(f"it cannot be read ({first_line(error)})") from None
        saved = saved.get("model", saved) if isinstance(saved, dict) else None
        if not isinstance(saved, dict):
            raise self.error("it holds no named tensors")
        self._tensors = {_usual_name(name): value for name, value in saved.items() if isinstance(value, Tensor)}

    def error(self, reason: str) -> LookonceError:
        return LookonceError(f"{self.path}: {reason}. Fetch the model's weights again.")

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str, *shape: int | None) -> Tensor:
        """None in `shape` allows any size. The checkpoint lets go of the tensor, so that it is never held twice."""
        if (tensor := self._tensors.pop(name, None)) is None:
            raise self.error(f"it lacks the tensor {name}")
        sizes = zip(shape, tensor.shape, strict=False)
        if tensor.ndim != len(shape) or any(wanted not in (None, found) for wanted, found in sizes):
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise self.error(f"the tensor {name} has shape {list(tensor.shape)}, not [{wanted}]")
        return tensor.detach().float()

    def take_linear(self, name: str, outputs: int | None, *inputs: int | None) -> tuple[Tensor, Tensor]:
        weight = self.take(f"{name}.weight", outputs, *inputs)
        return weight, self.take(f"{name}.bias", len(weight))


def _usual_name(name: object) -> str:
    """Training on several GPUs adds a prefix, and early BERT checkpoints name a norm's weights differently."""
    return (
        str(name)
        .removeprefix("module.")
        .replace("LayerNorm.gamma", "LayerNorm.weight")
        .replace("LayerNorm.beta", "LayerNorm.bias")
    )
