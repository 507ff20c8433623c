"""Seeded OSCAR weights of any size, and decoding that re-encodes everything at each step, on transformers' BERT.

It is the peer in the benchmark, and what the tests compare the fast captioner with.
"""

import json

import torch
from transformers import BertConfig, BertForMaskedLM

START, END, MASK = 2, 3, 4


def save_seeded(folder, region_width=2054, words=30522, **config):
    """By default the size of BERT-base. Its vocabulary has the seeded detector's class names."""
    torch.manual_seed(0)
    config = BertConfig(vocab_size=words, img_feature_dim=region_width, **config)
    model = BertForMaskedLM(config)
    model.bert.img_embedding = torch.nn.Linear(region_width, config.hidden_size)
    if getattr(config, "use_img_layernorm", False):
        model.bert.LayerNorm = torch.nn.LayerNorm(config.hidden_size, 1e-12)
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps(config.to_dict()))
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"label{number}" for number in range(words - 5))]
    (folder / "vocab.txt").write_text("\n".join(vocabulary) + "\n")
    return model.eval()


@torch.inference_mode()
def search(model, tag_tokens, regions, beams):
    """One image's finished search. Unlike in the reference, only [MASK] goes through the output layer."""
    from lookonce.precompute.oscar import Search

    bert, device = model.bert, model.device
    tags = torch.tensor([tag_tokens], dtype=torch.long, device=device)
    positions = 40 + torch.arange(tags.shape[1], device=device)[None]
    seen = bert.img_embedding(torch.tensor(regions[None, :50], device=device))
    seen = bert.LayerNorm(seen) if hasattr(bert, "LayerNorm") else seen
    context = torch.cat([bert.embeddings(tags, torch.ones_like(tags), positions), seen], 1)
    found, going = Search(beams, END), [(0.0, 0, START)]
    while going:
        written = torch.tensor([[START, *beam, MASK] for beam in found.beams], device=device)
        states, length = (
            torch.cat([bert.embeddings(written), context.expand(len(written), -1, -1)], 1),
            written.shape[1],
        )
        visible = torch.ones(states.shape[1], states.shape[1], device=device)
        visible[:, :length] = 0
        visible[:length, :length] = torch.ones(length, length).tril()
        states = bert.encoder(states, attention_mask=(visible[None, None] - 1) * 1e4).last_hidden_state
        sums = model.cls(states[:, length - 1]).log_softmax(1) + states.new_tensor([[total] for total, _, _ in going])
        best = sums.flatten().topk(2 * beams)
        pairs = zip(best.values.tolist(), best.indices.tolist(), strict=True)
        going = found.advance([(total, *divmod(place, sums.shape[1])) for total, place in pairs])
    return found
