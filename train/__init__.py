"""Reranking, prompts, training and answering. torch is imported only when a model is loaded."""

from lookonce.train.answering import ask, predict
from lookonce.train.inspecting import prompts, show
from lookonce.train.training import train

__all__ = ["ask", "predict", "prompts", "show", "train"]
