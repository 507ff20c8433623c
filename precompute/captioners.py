"""One-sentence captions from a transformers image-to-text or chat vision model."""

import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor, AutoTokenizer, BatchFeature
from transformers.modeling_outputs import BaseModelOutputWithPooling

from lookonce.precompute.head_attention import use_where_faster
from lookonce.precompute.recipes import Recipe
from lookonce.store.hardware import Hardware

_MOST_PROMPTS = 32
# A stop after a short capitalised word, as in "St. Paul" or "U.S. Open", does not end the sentence.
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)[.!?](?=\s)")


def first_sentence(text: str) -> str:
    text = " ".join(text.strip().partition("\n")[0].split())
    ends = (end.end() for end in _SENTENCE_END.finditer(text))
    return text[: next((end for end in ends if text.count('"', 0, end) % 2 == 0), None)]


@dataclass(frozen=True)
class _Turns:
    """Prompts about some pictures, perhaps several about each."""

    pixels: list[dict[str, Tensor]]  # the vision encoder's inputs, a few pictures at a time
    texts: list[tuple[list[int], Any]]  # for each batch of prompts: each one's picture, and the rest of the inputs


class Captioner:
    def __init__(self, recipe: Recipe, folder: Path, hardware: Hardware) -> None:
        dtype = torch.bfloat16 if hardware.precision == "bf16" else torch.float32
        with recipe.source.loading("an image-to-text model"):
            model = recipe.source.load_weights(AutoModelForImageTextToText, folder, dtype=dtype)
            self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self.processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
            self.is_chat = bool(getattr(self.processor, "chat_template", None))
            if not self.is_chat:
                self.processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        self.model = model.to(hardware.device).eval()
        self.settings = recipe.settings
        self.encodes_apart = self.is_chat and "mm_encoder_outputs" in inspect.signature(model.forward).parameters
        if recipe.family == "question-captioner" and not self.encodes_apart:
            raise recipe.source.error("--question-captions needs a chat vision model, such as SmolVLM")
        if self.is_chat:
            self._set_up_chat()

    def _set_up_chat(self) -> None:
        use_where_faster(self.model)
        self.processor.tokenizer.padding_side = "left"
        pixels = self.processor.image_processor
        if getattr(pixels, "do_image_splitting", False):
            # Tiles multiply the cost by 17 and add nothing to one sentence.
            pixels.do_image_splitting = False
            pixels.size = getattr(pixels, "max_image_size", pixels.size)

    def prompt(self, question: str = "") -> str:
        for token in self.tokenizer.get_added_vocab():  # a question that spells <image> stays text
            question = question.replace(token, " ") if token.strip() else question
        text = f"{self.settings['caption_prompt']} {question}".strip()
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}
        prompt = self.processor.apply_chat_template([turn], add_generation_prompt=True)
        return prompt + ("" if prompt[-1].isspace() else " ") + self.settings["opening"]

    def prepare(self, images: list[Image.Image], questions: Sequence[Sequence[str]] | None = None) -> Any:
        """With `questions`, a caption is written for each question of each image."""
        if not self.is_chat:
            return self.processor(images=images, return_tensors="pt")
        if not self.encodes_apart:
            return self._process([self.prompt()] * len(images), images)
        # On a processor, one picture's activations stay in the cache.
        at_once = 1 if self.model.device.type == "cpu" else len(images)
        names, pixels = inspect.signature(self.model.get_image_features).parameters.keys(), []
        for start in range(0, len(images), at_once):
            inputs = self._process([self.prompt()] * len(part := images[start : start + at_once]), part)
            pixels.append({name: inputs[name] for name in names & inputs.keys()})
        turns = [(place, text) for place, asked in enumerate(questions or [[""]] * len(images)) for text in asked]
        texts = []
        for start in range(0, len(turns), _MOST_PROMPTS):
            places, asked = zip(*turns[start : start + _MOST_PROMPTS], strict=True)
            inputs = self._process(list(map(self.prompt, asked)), [images[place] for place in places])
            texts.append((list(places), {name: value for name, value in inputs.items() if "pixel" not in name}))
        return _Turns(pixels, texts)

    def _process(self, prompts: list[str], images: list[Image.Image]) -> Any:
        return self.processor(text=prompts, images=[[image] for image in images], padding=True, return_tensors="pt")

    @torch.inference_mode()
    def run(self, inputs: Any) -> dict[str, list[str]]:
        if not isinstance(inputs, _Turns):
            return {"captions": self._write(self._on_device(inputs))}
        encoded = [self.model.get_image_features(**self._on_device(part)).pooler_output for part in inputs.pixels]
        seen, captions = [picture for part in encoded for picture in part], []
        for places, text in inputs.texts:
            pictures = BaseModelOutputWithPooling(pooler_output=[seen[place] for place in places])
            captions += self._write(self._on_device(text) | {"mm_encoder_outputs": {"image": pictures}})
        return {"captions": captions}

    def _on_device(self, inputs: Any) -> dict[str, Any]:
        return dict(BatchFeature(dict(inputs)).to(self.model.device, self.model.dtype))

    def _write(self, inputs: dict[str, Any]) -> list[str]:
        tokens = self.model.generate(
            **inputs, max_new_tokens=self.settings["max_tokens"], max_length=None, do_sample=False, num_beams=1
        )
        if self.is_chat and not self.model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        opening = self.settings["opening"] if self.is_chat else ""
        return [
            first_sentence(opening + text) for text in self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        ]
