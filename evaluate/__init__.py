"""Scores for predictions, sweeps of many runs, and their reports."""

from typing import TYPE_CHECKING

from lookonce.store.lazy import lazy_names

if TYPE_CHECKING:
    from lookonce.evaluate.multi_scoring import multi_score as multi_score
    from lookonce.evaluate.multi_sweeping import multi_sweep as multi_sweep
    from lookonce.evaluate.reporting import report as report
    from lookonce.evaluate.scoring import score as score
    from lookonce.evaluate.sweeping import sweep as sweep
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        multi_score="multi_scoring",
        multi_sweep="multi_sweeping",
        report="reporting",
        score="scoring",
        sweep="sweeping",
    )
