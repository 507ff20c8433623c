"""The detector and the captioner against the reference code's outputs on its tiny checkpoints."""

import base64
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from lookonce.precompute.oscar import Oscar
from lookonce.precompute.vinvl import VinVL
from lookonce.store.hardware import Hardware

CPU = Hardware("cpu", "fp32")
IMAGES = ["coffee", "astronaut", "panorama"]
VARIANTS = ["demo", "extract", "released", "yaml", "demo_legacy_nms", "released_legacy_nms"]
VARIANTS += ["demo_min", "demo_max", "yaml_min", "yaml_max"]


@pytest.fixture(scope="module")
def oracle(shared):
    return shared / "vinvl" / "oracle"


def floats(text):
    return np.frombuffer(base64.b64decode(text), np.float32)


def column(objects, key):
    return [each[key] for each in objects]


def oracle_rows(oracle, name):
    return {key: json.loads(cell) for key, cell in (line.split("\t") for line in (oracle / "tsv" / name).open())}


@pytest.mark.parametrize("variant", VARIANTS)
def test_detections(oracle, variant):
    made = json.loads((oracle / "tiny_detector.json").read_text())["variants"][variant]
    settings = {"variant": variant.removesuffix("_min").removesuffix("_max"), "min_confidence": made["score_thresh"]}
    detector = VinVL(oracle, settings, CPU)
    detector.rules = replace(detector.rules, most=made["max_detections"])
    results = detector.run(detector.prepare([Image.open(oracle / f"{name}.png").convert("RGB") for name in IMAGES]))
    for name, objects, regions in zip(IMAGES, results["objects"], results["regions"], strict=True):
        reference = json.loads((oracle / f"{name}.expected.json").read_text())
        expected = reference["variants"][variant]["objects"]
        assert column(objects, "class") == column(expected, "class")
        np.testing.assert_allclose(column(objects, "rect"), column(expected, "rect"), rtol=0, atol=0.02)
        np.testing.assert_allclose(column(objects, "conf"), column(expected, "conf"), rtol=0, atol=2e-4)
        if not made["has_features_and_attributes"]:
            continue
        np.testing.assert_allclose(regions[:, :-6], [*map(floats, column(expected, "feature"))], rtol=0, atol=1e-3)
        if variant == "demo":
            attributes = [(each["attr"][::-1], each["attr_conf"][::-1]) for each in reference["demo_postprocessed"]]
            stored = floats(oracle_rows(oracle, "feature.tsv")[name]["features"])
            np.testing.assert_allclose(regions.ravel(), stored, rtol=0, atol=1e-3)
        else:
            attributes = [(each["attributes"], each["attr_scores"]) for each in expected]
        for found, (names, scores) in zip(objects, attributes, strict=True):
            used = np.count_nonzero(scores)
            assert (found["attributes"], found["attr_scores"]) == (names[:used], pytest.approx(scores[:used], abs=2e-4))


@pytest.mark.parametrize("setting", ["greedy", "beam5", "greedy_tags50", "beam5_tags50", "greedy_regions16"])
def test_captions(oracle, setting):
    reference = json.loads((oracle / "captions.expected.json").read_text())
    made = reference["settings"][setting]
    captioner = Oscar(oracle / "tiny_captioner", made | {"beams": made["num_beams"]}, CPU)
    tags = [column(oracle_rows(oracle, "label.tsv")[name], "class") for name in IMAGES]
    regions = [floats(oracle_rows(oracle, "feature.tsv")[name]["features"]).reshape(-1, 134) for name in IMAGES]
    expected = [reference["images"][name][setting] for name in IMAGES]
    assert captioner.caption(tags, regions) == column(expected, "caption")
    for search, each in zip(captioner.search(tags, regions), expected, strict=True):
        assert [101, *search.best, 102] == np.trim_zeros(each["token_ids"], "b")
        assert math.exp(search.score) == pytest.approx(each["conf"], abs=2e-5)
