"""Fetching one file over HTTP: it resumes, retries, and gives a file its name only once it has been checked."""

import threading
import time
from collections.abc import Callable
from pathlib import Path

import requests

from lookonce.store.disk import publish
from lookonce.store.errors import LookonceError, first_line

MOST_BYTES = 2 * 10**9
FIRST_WAIT_SECONDS = 0.5
_MOST_FRUITLESS_TRIES = 5
_WORTH_RETRYING = {408, 416, 429}
_connections = threading.local()


class FetchError(LookonceError):
    """One file cannot be had."""


def fetch(url: str, final: Path, check: Callable[[Path], object]) -> None:
    """`check` raises a LookonceError for a file that is not whole."""
    part = final.with_name(f".{final.name}.part")
    part.parent.mkdir(parents=True, exist_ok=True)
    part.touch()
    failures, furthest = 0, 0
    while True:
        try:
            _go_on(url, part)
            check(part)
            return publish(part, final)
        except FetchError:
            part.unlink()
            raise
        except requests.RequestException as error:
            reason = "the connection failed" if isinstance(error, requests.ConnectionError) else first_line(error)
            got = part.stat().st_size
            failures, furthest = 0 if got > furthest else failures + 1, max(got, furthest)
        except LookonceError as error:
            reason, failures = f"what arrived is not whole ({first_line(error).partition('. ')[0]})", failures + 1
            part.write_bytes(b"")
        if failures >= _MOST_FRUITLESS_TRIES:
            raise FetchError(f"{url}: {reason}")
        time.sleep(FIRST_WAIT_SECONDS * (2**failures - 1))


def _go_on(url: str, part: Path) -> None:
    if not hasattr(_connections, "session"):
        _connections.session = requests.Session()
    have = part.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with _connections.session.get(url, headers=headers, stream=True, timeout=30) as response:
        if response.status_code == 416 and have:  # there is no more, and the check will tell whether that is so
            return
        if 400 <= response.status_code < 500 and response.status_code not in _WORTH_RETRYING:
            raise FetchError(f"{url}: the server says {response.status_code} {response.reason}")
        response.raise_for_status()
        with part.open("ab" if response.status_code == 206 else "wb") as file:
            for chunk in response.iter_content(2**14):
                file.write(chunk)
                if file.tell() > MOST_BYTES:
                    raise FetchError(f"{url}: it is over {MOST_BYTES / 1e9:.0f} GB, far more than the dataset's file")
