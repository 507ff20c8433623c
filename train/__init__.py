"""Reranking, prompts, training and answering. torch is imported only when a model is loaded."""

from typing import TYPE_CHECKING

from lookonce.store.lazy import lazy_names

if TYPE_CHECKING:
    from lookonce.train.answering import ask as ask
    from lookonce.train.answering import predict as predict
    from lookonce.train.inspecting import prompts as prompts
    from lookonce.train.inspecting import show as show
    from lookonce.train.training import train as train
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__, ask="answering", predict="answering", prompts="inspecting", show="inspecting", train="training"
    )
