"""Attention for native bf16 on a processor without AMX, where plain products are twice as fast as the fused kernel."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "lookonce_by_head"
_CACHED_SCORES = 2**19  # from this many, one head's scores fill the processor's cache


def attend(
    module: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """As transformers calls it: [batch, heads, length, width], with perhaps fewer heads of keys than of queries."""
    batch, heads, length, width = queries.shape
    is_causal = options.get("is_causal")
    is_causal = length > 1 and (getattr(module, "is_causal", True) if is_causal is None else is_causal)
    is_special = options.get("dropout") or any(options.get(name) is not None for name in ("softcap", "position_bias"))
    is_long = length * keys.shape[2] >= _CACHED_SCORES
    if is_special or (mask is not None and (mask.dtype != torch.bool or is_long)) or (is_causal and is_long):
        return sdpa_attention_forward(module, queries, keys, values, mask, **options)

    # The heads that share keys become more rows of one product.
    grouped = (queries * (options.get("scaling") or width**-0.5)).reshape(batch, keys.shape[1], -1, width)
    if is_long:
        rows = zip(*(part.flatten(0, 1) for part in (grouped, keys, values)), strict=True)
        mixed = torch.stack([(asked @ known.T).softmax(-1) @ found for asked, known, found in rows])
    else:
        scores = (grouped @ keys.mT).view(batch, heads, length, -1)
        if mask is None and is_causal:
            mask = torch.ones(scores.shape[2:], dtype=torch.bool, device=scores.device).tril()
        if mask is not None:
            scores = scores + torch.where(mask, 0, torch.finfo(scores.dtype).min / 2).to(scores.dtype)
        mixed = scores.softmax(-1).view(*grouped.shape[:3], -1) @ values
    return mixed.view(batch, heads, length, -1).transpose(1, 2).contiguous(), None


def use_where_faster(model: Any) -> None:
    # Where bf16 is emulated, the fused kernel is the faster one.
    has = torch.cpu.get_capabilities().get
    is_faster = model.device.type == "cpu" and has("avx512_bf16") and not has("amx_bf16")
    if is_faster and model.dtype == torch.bfloat16 and model.is_backend_compatible():
        AttentionInterface.register(NAME, attend)
        AttentionMaskInterface.register(NAME, sdpa_mask)
        model.set_attn_implementation(NAME)
