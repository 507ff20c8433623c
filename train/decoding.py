"""Answering many prompts: sorted by length, in batches of a bounded size, shared between the processes."""

from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object

from lookonce.store.messages import progress
from lookonce.train.reader import Reader
from lookonce.train.tokenizing import Tokenizer

# Decoding reads every weight at each token, so it wants many rows at once.
_TOKENS_AT_ONCE = {"cpu": 8192, "cuda": 32768}
_MOST_ROWS = 512


def length_batches(lengths: Sequence[int], tokens: int) -> list[list[int]]:
    """Positions, longest first, so that a batch that cannot fit fails at once."""
    order, batches, start = np.argsort(np.negative(lengths), kind="stable").tolist(), [], 0
    while start < len(order):
        batches.append(order[start : start + min(max(tokens // lengths[order[start]], 1), _MOST_ROWS)])
        start += len(batches[-1])
    return batches


def answer_all(
    reader: Reader,
    tokenizer: Tokenizer,
    sources: Sequence[np.ndarray],
    max_tokens: int,
    accelerator: Accelerator,
    *,
    tokens_at_once: int | None = None,
    show_progress: bool = False,
) -> list[str]:
    """In the order of `sources`. Each is answered by exactly one process, and every process gets them all."""
    tokens_at_once = tokens_at_once or _TOKENS_AT_ONCE.get(reader.model.device.type, _TOKENS_AT_ONCE["cpu"])
    batches = length_batches([len(source) for source in sources], tokens_at_once)
    batches = batches[accelerator.process_index :: accelerator.num_processes]
    answers: list[tuple[int, str]] = []
    with progress("Answering", sum(map(len, batches)), "questions") if show_progress else nullcontext() as bar:
        decoded = reader.answer(([sources[row] for row in rows] for rows in batches), max_tokens)
        for rows, tokens in zip(batches, decoded, strict=True):
            answers += zip(rows, tokenizer.decode(tokens), strict=True)
            if bar is not None:
                bar.update(len(rows))
    return [answer for _, answer in sorted(gather_object(answers))]
