"""Scores for predictions, sweeps of many runs, and their reports."""

from typing import TYPE_CHECKING

from lookonce.store.lazy import lazy_names

if TYPE_CHECKING:
    from lookonce.evaluate.reporting import report as report
    from lookonce.evaluate.scoring import score as score
    from lookonce.evaluate.sweeping import sweep as sweep
else:
    __all__, __getattr__, __dir__ = lazy_names(__name__, report="reporting", score="scoring", sweep="sweeping")
