"""OK-VQA's answers are stems. This learns its stemming from what people typed and what the dataset made of it."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

_LONGEST_ENDING = 5
_FEWEST_WORDS_FOR_A_RULE = 3


def _commonest[Value](pairs: Iterable[tuple[str, Value]], least: int = 1) -> dict[str, Value]:
    votes: dict[str, Counter[Value]] = defaultdict(Counter)
    for key, value in pairs:
        votes[key][value] += 1
    return {key: counts.most_common(1)[0][0] for key, counts in votes.items() if counts.total() >= least}


def _tidy(text: str) -> str:
    return " ".join(text.lower().split()).strip(".!?")


class Stemmer:
    """A known answer gets its known stem. Otherwise each known word does, and a new word follows its ending."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        tidied = [(_tidy(typed), stem) for typed, stem in pairs]
        self.answers = _commonest(tidied)
        split = ((typed.split(), stem.split()) for typed, stem in tidied)
        self.words = _commonest(
            pair for typed, stem in split if len(typed) == len(stem) for pair in zip(typed, stem, strict=True)
        )
        edits = []
        for word, stem in self.words.items():
            kept = len(os.path.commonprefix([word, stem]))  # noqa: RUF071 (these are words, not paths)
            removed = len(word) - kept
            sizes = range(max(removed, 1), min(_LONGEST_ENDING + 1, len(word)))
            edits += [(word[-size:], (removed, stem[kept:])) for size in sizes]
        self.endings = _commonest(edits, _FEWEST_WORDS_FOR_A_RULE)

    def __call__(self, answer: str) -> str:
        answer = _tidy(answer)
        return self.answers.get(answer) or " ".join(map(self._word, answer.split()))

    def _word(self, word: str) -> str:
        if word in self.words:
            return self.words[word]
        endings = (word[-size:] for size in range(min(_LONGEST_ENDING, len(word) - 2), 0, -1))
        removed, added = next((self.endings[ending] for ending in endings if ending in self.endings), (0, ""))
        return word[: len(word) - removed] + added
