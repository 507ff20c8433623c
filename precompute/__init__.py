"""Images and questions in, features out. torch is imported only when a model has work."""

from typing import TYPE_CHECKING

from lookonce.store.lazy import lazy_names

if TYPE_CHECKING:
    from lookonce.precompute.job import precompute as precompute
    from lookonce.precompute.on_demand import look_at as look_at
    from lookonce.precompute.word_vectors import embed_words as embed_words
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__, precompute="job", look_at="on_demand", embed_words="word_vectors"
    )
