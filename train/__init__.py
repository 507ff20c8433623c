"""Reranking, prompts, training and answering. torch is imported only when a model is loaded."""

from typing import TYPE_CHECKING

from lookonce.store.lazy import lazy_names

if TYPE_CHECKING:
    from lookonce.train.answering import predict as predict
    from lookonce.train.asking import ask as ask
    from lookonce.train.inspecting import show as show
    from lookonce.train.multi.answering import multi_predict as multi_predict
    from lookonce.train.multi.building import multi_build as multi_build
    from lookonce.train.multi.training import multi_train as multi_train
    from lookonce.train.previewing import prompts as prompts
    from lookonce.train.training import train as train
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        ask="asking",
        multi_build="multi.building",
        multi_predict="multi.answering",
        multi_train="multi.training",
        predict="answering",
        prompts="previewing",
        show="inspecting",
        train="training",
    )
