"""The one exception that users are meant to see."""

from collections.abc import Iterable


class LookonceError(Exception):
    """Bad input or a missing resource. The message names the cause and the cure."""


def listing(values: Iterable[object], limit: int = 10) -> str:
    """The first few values, and how many more there are."""
    items = [str(value) for value in values]
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")


def require_choice(option: str, value: object, choices: Iterable[object]) -> None:
    if value not in choices:
        raise LookonceError(f"{option} cannot be {value!r}. Choose one of: {listing(choices)}.")


def flag(name: str) -> str:
    """The command line's spelling of a Python option."""
    return "--" + name.replace("_", "-")
