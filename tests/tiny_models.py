"""Real architectures with a few thousand seeded weights."""

import string

import timm
import torch
import transformers as hf
from samples import COLOURS, THINGS

WORDS = ["question:", "caption:", "objects:", "what", "colour", "is", "the", "a", *COLOURS, *THINGS]


def make_tokenizer():
    pieces = ["▁", *string.ascii_letters, *string.digits, *".,:?"]
    vocabulary = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    vocabulary += [(f"▁{word}", -1.0) for word in WORDS] + [(piece, -5.0) for piece in pieces]
    return hf.T5Tokenizer(vocab=vocabulary, extra_ids=0)


def make_t5(gated=False, dropout=0.0):
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 3}
    activation = "gated-gelu" if gated else "relu"
    config = hf.T5Config(**sizes, feed_forward_proj=activation, dropout_rate=dropout, decoder_start_token_id=0)
    return hf.T5ForConditionalGeneration(config)


def _save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def save_t5(folder):
    return _save(folder, make_t5(), make_tokenizer())


def save_bart(folder):
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    config = hf.BartConfig(
        vocab_size=96,
        d_model=32,
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
        pad_token_id=0,
        bos_token_id=0,
        decoder_start_token_id=0,
        eos_token_id=1,
        forced_eos_token_id=None,
        init_std=0.2,
    )
    return _save(folder, hf.BartForConditionalGeneration(config), make_tokenizer())


def save_bert(folder):
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", *(word.rstrip(":") for word in WORDS)]
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    tokenizer = hf.BertTokenizer({word: number for number, word in enumerate(words)})
    return _save(folder, hf.BertForMaskedLM(hf.BertConfig(vocab_size=len(words), **sizes)), tokenizer)


def save_timm(folder, architecture):
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=0)
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return folder


def save_detector(folder):
    torch.manual_seed(0)
    backbone = hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"])
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    config = hf.DetrConfig(
        backbone_config=backbone,
        d_model=16,
        num_queries=5,
        id2label=dict(enumerate(THINGS)),
        init_std=0.5,
        **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
    )
    processor = hf.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 64})
    return _save(folder, hf.DetrForObjectDetection(config), processor)


def save_captioner(folder):
    torch.manual_seed(0)
    encoder = hf.ViTConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, image_size=32, patch_size=16
    )
    tokens = {"pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1}
    decoder = hf.GPT2Config(vocab_size=80, n_embd=16, n_layer=1, n_head=2, initializer_range=0.5, **tokens)
    model = hf.VisionEncoderDecoderModel(hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder))
    model.generation_config.update(decoder_start_token_id=0, **tokens)
    return _save(folder, model, hf.ViTImageProcessor(size={"height": 32, "width": 32}), make_tokenizer())
