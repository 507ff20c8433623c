"""Beam search by transformers' rules, without a length penalty. With one beam it is greedy."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from lookonce.train.reader import Candidate

# From the prompts that go on, the earlier beam that each of their beams extends, and its token, to the next logits.
Advance = Callable[[Tensor, Tensor, Tensor], Tensor]
_HOPELESS = -1e9  # for weights that have diverged: they still answer, so that training gets to say what went wrong


def _take(answers: Tensor, places: Tensor) -> Tensor:
    return answers.take_along_dim(places[..., None], 1)


def beam_search(logits: Tensor, advance: Advance, count: int, max_tokens: int, end: int) -> list[list[Candidate]]:
    """`logits` are those of each prompt's first token. A prompt leaves once no beam can pass its finished answers."""
    rows, vocabulary = torch.arange(len(logits), device=logits.device), logits.shape[1]
    totals = torch.zeros(len(rows), 1, device=rows.device)
    beams = rows.new_full((len(rows), 1, max_tokens), end)
    best_totals, best = totals.new_full((len(rows), count), -math.inf), beams.repeat(1, count, 1)
    for step in range(max_tokens):
        width = totals.shape[1]
        grown = logits.log_softmax(-1, dtype=torch.float32).add_(totals.view(-1, 1)).view(len(rows), -1)
        # Twice as many, so that enough are left when every beam ends.
        totals, places = grown.topk(min(2 * count, grown.shape[1]))
        totals = totals.nan_to_num(_HOPELESS, neginf=-math.inf)
        parents, tokens = places // vocabulary, places % vocabulary
        beams = _take(beams, parents)
        beams[..., step] = tokens
        ends = (tokens == end) | (step == max_tokens - 1)

        finished = totals.where(ends, -math.inf)[:, :count]
        best_totals[rows], order = torch.cat([best_totals[rows], finished], 1).topk(count)
        best[rows] = _take(torch.cat([best[rows], beams[:, :count]], 1), order)

        totals, order = totals.where(~ends, -math.inf).topk(min(count, totals.shape[1]))
        going = (totals[:, 0] > best_totals[rows, -1]).nonzero()[:, 0]
        if not len(going):
            break
        parents = (parents.gather(1, order)[going] + width * going[:, None]).flatten()
        rows, totals, beams = rows[going], totals[going], _take(beams, order)[going]
        logits = advance(going, parents, beams[..., step].flatten())
    return [
        [(answer, math.exp(total)) for answer, total in zip(*found, strict=True) if total > -math.inf]
        for found in zip(best[..., : step + 1].tolist(), best_totals.tolist(), strict=True)
    ]
