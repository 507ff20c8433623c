"""Which differences between settings are more than chance."""

from collections.abc import Sequence

import numpy as np

from lookonce.evaluate.report_parts import Difference

RESAMPLES = 2000
_COUNTS_AT_ONCE = 2**23


def differences(scores: Sequence[np.ndarray], images: np.ndarray) -> list[Difference]:
    """Of each setting's accuracy from the first's, with a 95% bootstrap interval. `scores` are [seeds, questions].

    Every setting is scored on the same redrawn images, which pairs them. Its seeds are redrawn too: a difference that
    another seed would undo is not real.
    """
    random = np.random.default_rng(0)
    _, owners, sizes = np.unique(images, return_inverse=True, return_counts=True)
    totals = np.stack([sizes, *(np.bincount(owners, run) for runs in scores for run in runs)], axis=1)
    parts, step = [], max(_COUNTS_AT_ONCE // len(sizes), 1)
    for start in range(0, RESAMPLES, step):
        drawn = random.integers(len(sizes), size=(min(step, RESAMPLES - start), len(sizes)))
        parts.append(np.stack([np.bincount(row, minlength=len(sizes)) for row in drawn]).astype(float) @ totals)
    sums = np.concatenate(parts)
    by_setting = np.split(100 * sums[:, 1:] / sums[:, :1], np.cumsum([len(runs) for runs in scores])[:-1], axis=1)
    redrawn = [
        np.take_along_axis(runs, random.integers(runs.shape[1], size=runs.shape), 1).mean(1) for runs in by_setting
    ]
    return [
        Difference(100 * (runs.mean() - scores[0].mean()), *np.percentile(means - redrawn[0], [2.5, 97.5]).tolist())
        for runs, means in zip(scores[1:], redrawn[1:], strict=True)
    ]
