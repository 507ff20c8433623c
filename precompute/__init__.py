"""Images and questions in, features out. torch is imported only when a model has work."""

from lookonce.precompute.job import precompute
from lookonce.precompute.on_demand import look_at
from lookonce.precompute.word_vectors import embed_words

__all__ = ["embed_words", "look_at", "precompute"]
