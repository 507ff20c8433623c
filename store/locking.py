"""One writer at a time in a store or a run."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lookonce.store.disk import remove_partials
from lookonce.store.errors import LookonceError


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """The operating system frees the lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock, holder = FileLock(folder / ".lock", timeout=0), folder / ".holder"
    try:
        lock.acquire()
    except Timeout:
        who = holder.read_text() if holder.exists() else "another process"
        raise LookonceError(f"{folder} is being written by {who}. Wait for it to finish, or stop it.") from None
    try:
        holder.write_text(f"process {os.getpid()} on {socket.gethostname()}")
        remove_partials(folder)
        yield
    finally:
        holder.unlink(missing_ok=True)
        lock.release()


def is_vacant(folder: Path) -> bool:
    """Whether a store or run can be made here without touching a user's files."""
    return not folder.exists() or (folder.is_dir() and all(path.name.startswith(".") for path in folder.iterdir()))
