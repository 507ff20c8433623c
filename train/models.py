"""Loading and saving a reader's weights."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from lookonce.store.disk import atomically
from lookonce.store.hardware import Hardware
from lookonce.store.model_files import ModelSource
from lookonce.train.fast_t5 import FastT5
from lookonce.train.reader import Reader
from lookonce.train.runs import Run
from lookonce.train.tokenizing import Tokenizer, reader_source

_EXPECTED = "a text-to-text model"
_DROPOUT_NAMES = ("dropout_rate", "dropout", "attention_dropout", "activation_dropout")


def read_config(source: ModelSource, folder: Path) -> Any:
    with source.loading(_EXPECTED):
        return AutoConfig.from_pretrained(folder, trust_remote_code=False)


def _config(run: Run, folder: Path) -> Any:
    config = read_config(reader_source(run.settings.model), folder)
    config.update({name: run.settings.dropout for name in _DROPOUT_NAMES if hasattr(config, name)})
    return config


def count_weights(run: Run, folder: Path) -> int:
    """From the description alone, so that a model that cannot fit is refused before it is loaded."""
    with reader_source(run.settings.model).loading(_EXPECTED), torch.device("meta"):
        return AutoModelForSeq2SeqLM.from_config(_config(run, folder), trust_remote_code=False).num_parameters()


def _load(run: Run, folder: Path, hardware: Hardware) -> Any:
    # Weights that learn stay in fp32: bf16 would round most updates away.
    dtype = torch.bfloat16 if run.settings.lora and hardware.precision == "bf16" else torch.float32
    source = reader_source(str(folder) if folder == run.model_folder else run.settings.model)
    with source.loading(_EXPECTED):
        return source.load_weights(AutoModelForSeq2SeqLM, folder, config=_config(run, folder), dtype=dtype)


def _as_reader(model: Any, run: Run, hardware: Hardware) -> Reader:
    kind = FastT5 if not run.settings.lora and FastT5.supports(model) else Reader
    return kind(model.to(hardware.device), hardware.precision)


def load_pretrained(run: Run, folder: Path, hardware: Hardware) -> Reader:
    model = _load(run, folder, hardware)
    if rank := run.settings.lora:
        from peft import LoraConfig, get_peft_model

        torch.manual_seed(run.settings.seed)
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
