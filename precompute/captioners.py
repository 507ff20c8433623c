"""One-sentence captions from a transformers image-to-text or chat vision model."""

import re
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor, AutoTokenizer

from lookonce.precompute.recipes import Recipe
from lookonce.store.hardware import Hardware

# A stop after a short capitalised word, as in "St. Paul" or "U.S. Open", does not end the sentence.
_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\bMrs)[.!?](?=\s)")


def first_sentence(text: str) -> str:
    text = " ".join(text.strip().partition("\n")[0].split())
    ends = (end.end() for end in _SENTENCE_END.finditer(text))
    return text[: next((end for end in ends if text.count('"', 0, end) % 2 == 0), None)]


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
        if self.is_chat:
            self._set_up_chat()

    def _set_up_chat(self) -> None:
        turn = {
            "role": "user",
            "content": [{"type": "image"}, {"type": "text", "text": self.settings["caption_prompt"]}],
        }
        prompt = self.processor.apply_chat_template([turn], add_generation_prompt=True)
        self.prompt = prompt + ("" if prompt[-1].isspace() else " ") + self.settings["opening"]
        self.processor.tokenizer.padding_side = "left"
        pixels = self.processor.image_processor
        if getattr(pixels, "do_image_splitting", False):
            # Tiles multiply the cost by 17 and add nothing to one sentence.
            pixels.do_image_splitting = False
            pixels.size = getattr(pixels, "max_image_size", pixels.size)

    def prepare(self, images: list[Image.Image]) -> Any:
        if not self.is_chat:
            return self.processor(images=images, return_tensors="pt")
        rows = [[image] for image in images]
        return self.processor(text=[self.prompt] * len(images), images=rows, padding=True, return_tensors="pt")

    @torch.inference_mode()
    def run(self, inputs: Any) -> dict[str, list[str]]:
        tokens = self.model.generate(
            **inputs.to(self.model.device, self.model.dtype),
            max_new_tokens=self.settings["max_tokens"],
            max_length=None,
            do_sample=False,
            num_beams=1,
        )
        if self.is_chat and not self.model.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        opening = self.settings["opening"] if self.is_chat else ""
        texts = self.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return {"captions": [first_sentence(opening + text) for text in texts]}
