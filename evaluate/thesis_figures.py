"""The scores that Miranda (2023) reports, from its tables 3.4, 4.1 and 5.3 and appendices B and D."""

from typing import Any

from lookonce.evaluate.report_parts import Spread
from lookonce.train.settings import PRESETS, PromptOptions, TrainSettings

OKVQA_SIZES = (9009, 5046)
_MODELS = {"captions": "michelecafagna26/vinvl-base-image-captioning", "objects": "michelecafagna26/vinvl_vg_x152c4"}
_CAPTIONS_ONLY = {"format": "none", "rank": None, "batch_size": 56, "max_tokens": 512}
_SIZES = {"small": (29.2, 0.2), "base": (36.1, 0.5), "large": (40.8, 0.4), "3b": (44.0, 0.7), "11b": (47.9, 0.2)}
_RULES = {"correct": (36.09, 0.426), "sample": (37.01, 0.329)}
_FORMATS = {
    ("objects", "correct"): (36.52, 0.482),
    ("objects", "sample"): (38.09, 0.278),
    ("template", "correct"): (37.97, 0.112),
    ("template", "sample"): (39.09, 0.264),
    ("plain", "sample"): (39.23, 0.354),
}
_RANKINGS = {  # at k = 5, 10, 20 and 30
    ("confidence", "objects"): [(37.65, 0.33), (37.65, 0.291), (37.87, 0.072), (38.11, 0.356)],
    ("confidence", "plain"): [(38.12, 0.081), (38.41, 0.123), (39.06, 0.08), (39.04, 0.39)],
    ("similarity", "objects"): [(37.08, 0.199), (37.02, 0.3), (37.38, 0.356), (38.03, 0.413)],
    ("similarity", "plain"): [(37.76, 0.271), (37.77, 0.596), (38.45, 0.006), (38.91, 0.419)],
    ("mixed", "plain"): [(37.22, 0.24), (38.18, 0.203), (38.36, 0.317), (38.84, 0.263)],
    ("area", "objects"): [(37.80, 0.265), (38.08, 0.401), (38.47, 0.605), (38.64, 0.325)],
    ("area", "plain"): [(38.56, 0.5), (38.19, 0.34), (38.80, 0.761), (39.56, 0.15)],
}
_EXPERIMENTS: list[tuple[dict[str, Any], tuple[float, float]]] = [
    *(
        (_CAPTIONS_ONLY | {"model": f"google-t5/t5-{size}", "answers": "correct"}, mark)
        for size, mark in _SIZES.items()
    ),
    *((_CAPTIONS_ONLY | {"answers": rule, "skip_disputed": True}, mark) for rule, mark in _RULES.items()),
    *(
        ({"rank": "confidence", "top_k": "all", "format": format, "answers": rule}, mark)
        for (format, rule), mark in _FORMATS.items()
    ),
    *(
        ({"rank": rank, "format": format, "top_k": top_k}, mark)
        for (rank, format), marks in _RANKINGS.items()
        for top_k, mark in zip((5, 10, 20, 30), marks, strict=True)
    ),
]
_DEFAULTS = vars(PromptOptions()) | vars(TrainSettings()) | PRESETS["thesis"] | {"candidates": 1}


def has_thesis_features(features: dict[str, dict[str, Any]]) -> bool:
    """OSCAR's captions and VinVL's objects, from the released weights, and fastText's English vectors."""
    wanted = _MODELS | {"vectors": "facebook/fasttext-en-vectors"}
    return all(found["provenance"].get("model") == wanted[kind] for kind, found in features.items())


def published(options: dict[str, Any]) -> Spread | None:
    """The thesis's score, if it ran exactly these options."""
    unused = {"precision", "top_k"} if options["format"] == "none" else {"precision"}
    for changes, mark in _EXPERIMENTS:
        if all(
            options.get(name, value) == value for name, value in (_DEFAULTS | changes).items() if name not in unused
        ):
            return Spread(*mark)
    return None
