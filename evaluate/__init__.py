"""Scores for predictions."""

from lookonce.evaluate.scoring import score

__all__ = ["score"]
