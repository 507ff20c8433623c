"""Which device and precision to compute on. `precompute` and `train` share it, and hand in their torch."""

import importlib
import os
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Literal

from lookonce.store.errors import LookonceError, first_line, require_choice

Precision = Literal["fp32", "bf16"]


@dataclass(frozen=True)
class Hardware:
    device: str
    precision: Precision

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"


def import_torch() -> ModuleType:
    """With huge pages for large tensors: faulting in 4 KB pages can take a quarter of a processor's time."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    return importlib.import_module("torch")


def choose_hardware(torch: ModuleType, device: str | None, precision: Precision | None) -> Hardware:
    """A GPU if there is one, and bf16 only where it is native: emulated, it is slower than fp32."""
    require_choice("--precision", precision or "fp32", ("fp32", "bf16"))
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        kind = torch.zeros(1, device=device).device.type
    except (RuntimeError, AssertionError, ImportError) as error:
        raise LookonceError(f"--device {device} cannot be used ({first_line(error)}). Try --device cpu.") from None
    if kind == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        native = kind == "cpu" and (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return Hardware(device, precision or ("bf16" if native else "fp32"))
