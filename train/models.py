"""Loading and saving a reader's weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
)

from lookonce.store.disk import atomically
from lookonce.store.errors import LookonceError
from lookonce.store.hardware import Hardware
from lookonce.store.model_files import ModelSource
from lookonce.train.classes import Classes
from lookonce.train.classifier import Classifier, add_classes
from lookonce.train.dataset import Spelling
from lookonce.train.fast_t5 import FastT5
from lookonce.train.reader import Reader
from lookonce.train.runs import Run
from lookonce.train.settings import PromptOptions, TrainSettings, default_lr
from lookonce.train.tokenizing import Tokenizer, reader_source

_EXPECTED = "a text-to-text model or a text encoder"
_DROPOUT_NAMES = (
    *("dropout_rate", "dropout", "attention_dropout", "activation_dropout"),
    *("hidden_dropout_prob", "attention_probs_dropout_prob"),
)


def read_config(source: ModelSource, folder: Path) -> Any:
    with source.loading(_EXPECTED):
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def is_classifier(config: Any) -> bool:
    """An encoder such as BERT cannot write, so it chooses among the training answers."""
    return not getattr(config, "is_encoder_decoder", False) and type(config) in MODEL_FOR_MASKED_LM_MAPPING


def settle_for_model(
    settings: TrainSettings, prompts: PromptOptions, config: Any, tokenizer: Tokenizer
) -> TrainSettings:
    """Fills in the learning rate, and refuses what this model cannot do."""
    if settings.lora and is_classifier(config):
        raise LookonceError(f"--lora is for text-to-text models, and {settings.model} is an encoder. Leave it out.")
    positions = getattr(config, "max_position_embeddings", None)
    if positions and prompts.max_tokens > (
        most := min(positions, tokenizer.backend.model_max_length) - is_classifier(config)
    ):
        raise LookonceError(f"{settings.model} reads at most {most} tokens. Pass --max-tokens {most}.")
    rate = default_lr(config.hidden_size, is_classifier(config))
    return replace(settings, lr=rate if settings.lr is None else settings.lr)


def _config(run: Run, folder: Path) -> Any:
    config = read_config(reader_source(run.settings.model), folder)
    config.update({name: run.settings.dropout for name in _DROPOUT_NAMES if hasattr(config, name)})
    return config


def _auto_class(config: Any) -> Any:
    return AutoModelForMaskedLM if is_classifier(config) else AutoModelForSeq2SeqLM


def count_weights(source: ModelSource, folder: Path) -> int:
    """From the description alone, so that a model that cannot fit is refused before it is loaded."""
    config = read_config(source, folder)
    with source.loading(_EXPECTED), torch.device("meta"):
        return _auto_class(config).from_config(config, trust_remote_code=False).num_parameters()


def _load(run: Run, folder: Path, hardware: Hardware) -> Any:
    # Weights that learn stay in fp32: bf16 would round most updates away.
    dtype = torch.bfloat16 if run.settings.lora and hardware.precision == "bf16" else torch.float32
    source = reader_source(str(folder) if folder == run.model_folder else run.settings.model)
    config = _config(run, folder)
    with source.loading(_EXPECTED):
        if dtype == torch.float32 or not (files := sorted(folder.glob("model*.safetensors"))):
            return source.load_weights(_auto_class(config), folder, config=config, dtype=dtype)
        kind = MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING[type(config)]
        return source.load_weights(kind, None, config=config, dtype=dtype, state_dict=_read_as(dtype, files))


def _read_as(dtype: torch.dtype, files: list[Path]) -> dict[str, torch.Tensor]:
    """A tensor at a time. transformers would hold the whole mapped file beside the copy: three times the memory."""
    weights: dict[str, torch.Tensor] = {}
    for path in files:
        with safe_open(path, "pt", backend="pread") as file:
            weights |= {name: file.get_tensor(name).to(dtype) for name in file.keys()}  # noqa: SIM118 (no dict)
    return weights


def _as_reader(model: Any, run: Run, hardware: Hardware) -> Reader:
    is_fast = not run.settings.lora and FastT5.supports(model)
    kind = Classifier if is_classifier(model.config) else FastT5 if is_fast else Reader
    return kind(model.to(hardware.device), hardware.precision)


def load_pretrained(run: Run, folder: Path, hardware: Hardware, tokenizer: Tokenizer, spelling: Spelling) -> Reader:
    model = _load(run, folder, hardware)
    torch.manual_seed(run.settings.seed)  # for new weights
    if isinstance(spelling, Classes):
        with reader_source(run.settings.model).quiet():
            add_classes(model, spelling, tokenizer)
    if rank := run.settings.lora:
        from peft import LoraConfig, get_peft_model

        lora = LoraConfig(task_type="SEQ_2_SEQ_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        is_local = reader_source(run.settings.model).is_local
        model = get_peft_model(model, lora, revision=None if is_local else run.model_revision)
        model.active_peft_config.base_model_name_or_path = run.settings.model
    return _as_reader(model, run, hardware).train()


def load_trained(run: Run, hardware: Hardware) -> Reader:
    if not run.settings.lora:
        return _as_reader(_load(run, run.model_folder, hardware), run, hardware).eval()
    from peft import PeftModel

    base = _load(run, reader_source(run.settings.model).fetch(run.model_revision)[0], hardware)
    with reader_source(str(run.model_folder)).loading("a LoRA adapter"):
        return _as_reader(PeftModel.from_pretrained(base, run.model_folder), run, hardware).eval()


def save_trained(run: Run, reader: Reader, tokenizer: Tokenizer) -> None:
    """The folder appears whole, and its presence marks the run as finished."""
    with atomically(run.model_folder) as partial, reader_source(run.settings.model).quiet():
        reader.model.save_pretrained(partial, **({"save_embedding_layers": False} if run.settings.lora else {}))
        tokenizer.backend.save_pretrained(partial)
