"""How much memory a run may use, and how much it is using."""

import ctypes
import os
import resource
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


@dataclass(frozen=True)
class Budget:
    """For the whole process: its resident memory on a processor, and what torch holds on a GPU."""

    device: torch.device
    limit: int

    @classmethod
    def of(cls, device: str, wanted: int | None) -> "Budget":
        """No more than is free. A launcher's processes divide the machine's own memory."""
        place, sharing = torch.device(device), int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
        free = torch.cuda.mem_get_info(place)[0] if place.type == "cuda" else _free_main_memory() // sharing
        available = cls(place, 0).used() + free
        limit = min(wanted or available, available)
        if place.type == "cuda":
            total = torch.cuda.get_device_properties(place).total_memory
            torch.cuda.set_per_process_memory_fraction(min(wanted or total, total) / total, place.index)
        return cls(place, limit)

    def used(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.memory_reserved(self.device)
        return psutil.Process().memory_info().rss

    def give_back(self) -> None:
        """Allocators keep freed memory for reuse, and the gaps in it count against the budget."""
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
        elif trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def make_room(self, need: float) -> None:
        """None of what is kept may be reusable. A GPU's allocator sees to this itself, when it reaches the limit."""
        if self.device.type == "cpu" and self.used() + need > self.limit:
            self.give_back()

    def peak(self) -> int:
        """Since the process started."""
        if self.device.type == "cuda":
            return torch.cuda.max_memory_reserved(self.device)
        # Linux's getrusage also counts the parent's size at the fork, which for a notebook can be far larger.
        if (status := Path("/proc/self/status")).exists():
            return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _free_main_memory() -> int:
    """A container's limit is hidden from the system's own figure."""
    free, limit = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        return min(free, int(text) - psutil.Process().memory_info().rss)
    return free
