"""Scores for predictions, sweeps of many runs, and their reports."""

from lookonce.evaluate.reporting import report
from lookonce.evaluate.scoring import score
from lookonce.evaluate.sweeping import sweep

__all__ = ["report", "score", "sweep"]
