"""VinVL and OSCAR on seeded weights: against plain versions, and through precompute."""

import json
import shutil
from collections import OrderedDict

import huggingface_hub
import numpy as np
import plain_oscar
import plain_vinvl
import pytest
import torch
from PIL import Image
from samples import write_json, write_photo, write_questions
from skimage import data
from torchvision.ops import roi_align

from lookonce.precompute import convolution, image_work, look_at, precompute
from lookonce.precompute.checkpoint_files import Checkpoint
from lookonce.precompute.oscar import Oscar, to_text
from lookonce.precompute.recipes import DEFAULT_MODELS, DEFAULT_SETTINGS
from lookonce.precompute.roi_pooling import CropPlan
from lookonce.precompute.vinvl import VinVL, resize, tidy_attributes
from lookonce.store import LookonceError, Store, export, import_features, status
from lookonce.store.hardware import Hardware
from lookonce.train import ask, show, train

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")),
]
BERT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
BERT |= {"words": 25, "initializer_range": 0.3}
WIDTH = 8 * 8 + 6


@pytest.fixture(scope="module")
def vinvl(tmp_path_factory):
    return plain_vinvl.save_seeded(tmp_path_factory.mktemp("vinvl"), width=8, groups=4, classes=12, attributes=9)


@pytest.fixture(scope="module")
def oscar(tmp_path_factory):
    plain_oscar.save_seeded(folder := tmp_path_factory.mktemp("oscar"), WIDTH, **BERT)
    return folder


@pytest.fixture
def fill(tmp_path, vinvl):
    for number in (1, 2):
        write_photo(tmp_path / "photos" / f"{number:012d}.png", number, (90, 20 * number))

    def run(**options):
        defaults = {"images": tmp_path / "photos", "detector": vinvl, "captioner": "none", "vectors": "none"}
        result = precompute(tmp_path / "store", **defaults | {"precision": "fp32"} | options)
        return result["computed"], result["cached"]

    return run


def test_vinvl_stays_in_fp32_where_bf16_is_native_unless_asked(fill, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    for precision in (None, "bf16"):
        fill(precision=precision, device="cpu")
    assert [found.provenance["precision"] for found in Store.open(tmp_path / "store").sets] == ["fp32", "bf16"]


def sets_of(store):
    return [(found["kind"], found["rows"]) for found in status(store)["sets"]]


@pytest.mark.parametrize("seed", range(5))
def test_pooling_equals_torchvisions(seed):
    torch.manual_seed(seed)
    height, width = torch.randint(1, 64, (2,)).tolist()
    last = torch.tensor([width, height]) * 16.0 - 1
    corners = (torch.rand(20, 2, 2) * last).sort(1).values.flatten(1)
    boxes = torch.cat([corners, torch.tensor([[0, 0, *last], [*last, *last], [9, 9, 8, 8]])])
    image_map = torch.randn(height, width, 3)
    expected = roi_align(image_map.permute(2, 0, 1)[None], [boxes], 14, 1 / 16, 0).permute(0, 2, 3, 1)
    for step in (1, 2):
        found = CropPlan(boxes, height, width).pool(image_map, step)
        torch.testing.assert_close(found, expected[:, ::step, ::step], rtol=0, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_the_detector_equals_the_plain_one(vinvl, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    picture = resize(Image.fromarray(data.coffee()))
    detector = VinVL(vinvl, DEFAULT_SETTINGS["vinvl"], Hardware(device, "fp32"))
    results = detector.run(detector.prepare([picture]))
    [objects], [regions] = results["objects"], results["regions"]
    labels, scores, boxes, features, attributes = plain_vinvl.PlainVinVL(vinvl).detect(picture)
    assert [each["class"] for each in objects] == [f"label{label}" for label in labels]
    np.testing.assert_allclose([each["conf"] for each in objects], scores, atol=2e-4)
    np.testing.assert_allclose([each["rect"] for each in objects], boxes, atol=0.02)
    np.testing.assert_allclose(regions[:, :-6], features, atol=1e-3)
    for each, chances in zip(objects, attributes.tolist(), strict=True):
        expected = {f"attribute{number}": chance for number, chance in enumerate(chances) if number and chance > 0.05}
        assert dict(zip(each["attributes"], each["attr_scores"], strict=True)) == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("beams", "region_norm"), [(1, False), (3, True), (5, False)])
def test_the_captioner_equals_encoding_everything_at_each_step(tmp_path, beams, region_norm, device):
    model = plain_oscar.save_seeded(tmp_path, WIDTH, **BERT, use_img_layernorm=region_norm)
    captioner = Oscar(tmp_path, DEFAULT_SETTINGS["oscar"] | {"beams": beams}, Hardware(device, "fp32"))
    draw, counts = np.random.default_rng(0), [0, 1, 7, 20, 60]
    tags = [[f"label{number}" for number in draw.integers(20, size=count)] for count in counts]
    regions = [draw.normal(size=(count, WIDTH)).astype(np.float32) for count in counts]
    for found, classes, rows in zip(captioner.search(tags, regions), tags, regions, strict=True):
        expected = plain_oscar.search(model, captioner.tag_tokens(classes), rows, beams)
        assert (found.best, found.score) == (expected.best, pytest.approx(expected.score, abs=1e-4))


def test_sizes_attributes_and_text_follow_the_reference():
    sizes = [resize(Image.new("RGB", size)).size for size in [(320, 213), (1151, 217), (10, 20)]]
    assert sizes == [(901, 600), (1002, 189), (500, 1000)]
    scores = {"tall": 0.3, "blonde": 0.25, "blond": 0.125, "red": 0.09, "wet": 0.06}
    assert list(tidy_attributes(scores).items()) == [("blond", 0.375), ("tall", 0.3), ("wet", 0.06)]
    assert to_text(["a", "man", "'", "s", "skate", "##board", "[UNK]", "."]) == "a man's skateboard."


def test_variants_are_separate_sets_and_regions_are_kept_on_request(fill, tmp_path, capsys):
    assert fill() == (2, 0) and sets_of(tmp_path / "store") == [("objects", 2)]
    assert fill(regions=True) == (2, 0) and "region features will take about" in capsys.readouterr().err
    write_photo(tmp_path / "photos" / "new.png", 3, (90, 20))
    assert [fill(), fill(variant="extract")] == [(1, 2), (3, 0)]
    assert sets_of(tmp_path / "store") == [("objects", 3), ("regions", 3), ("objects", 3)]


def test_captions_are_redone_without_the_detector_and_from_an_export(fill, oscar, tmp_path, monkeypatch):
    store = tmp_path / "store"
    assert [fill(captioner=oscar), fill(captioner=oscar)] == [(2, 0), (0, 2)]
    captions = [show(store, key)["caption"] for key in (1, 2)]
    assert all(captions)
    export(store, tmp_path / "tsv")

    monkeypatch.delattr(image_work.ImagePass, "compute")
    assert fill(images=None, detector=None, captioner=oscar, beams=1) == (2, 0)
    assert sets_of(store)[-2:] == [("captions", 2), ("captions", 2)]
    import_features(tmp_path / "other", objects=tmp_path / "tsv/label.tsv", regions=tmp_path / "tsv/feature.tsv")
    precompute(tmp_path / "other", captioner=oscar, vectors="none", precision="fp32")
    assert [show(tmp_path / "other", key)["caption"] for key in (1, 2)] == captions


def test_ask_captions_a_new_file_from_its_regions(fill, oscar, t5, tmp_path):
    fill(captioner=oscar)
    questions = write_questions(tmp_path / "q.json", [(1, 1, "what")])
    annotations = write_json(tmp_path / "a.json", [{"question_id": 1, "answers": ["red"]}])
    train(tmp_path / "store", questions, annotations, tmp_path / "run", model=t5, steps=1, hints=0)
    same_pixels = write_photo(tmp_path / "new.bmp", 1, (90, 20))
    assert ask(tmp_path / "run", same_pixels, "what", look=look_at) == ask(tmp_path / "run", 1, "what")


def test_models_that_do_not_go_together_fail_before_any_work(fill, oscar, detector, tmp_path):
    plain_oscar.save_seeded(tmp_path / "wide", 2054, **BERT)
    for options, message in [
        ({"captioner": oscar, "detector": detector}, "reads VinVL's objects and region features"),
        ({"captioner": oscar, "detector": "none"}, "reads VinVL's objects and region features"),
        ({"captioner": tmp_path / "wide"}, "regions of 2,054 numbers"),
        ({"detector": detector, "regions": True}, "--regions needs"),
        ({"detector": detector, "variant": "demo"}, "--variant does not apply"),
        ({"variant": "other"}, "Choose one of: demo, extract"),
    ]:
        with pytest.raises(LookonceError, match=message):
            fill(**options)
    assert status(tmp_path / "store").items() >= {"images": 0, "sets": []}.items()


def test_the_old_checkpoint_format_reads_as_the_new(tmp_path):
    base = torch.randn(4, 6)
    weights = {"turned": base.T, "part": base[1:, ::2], "half": base.half(), "learned": torch.nn.Parameter(base[0])}
    path = tmp_path / "old.pth"
    torch.save({"model": OrderedDict(weights), "iteration": 9}, path, _use_new_zipfile_serialization=False)
    checkpoint = Checkpoint(path)
    assert all(checkpoint.take(name, *tensor.shape).equal(tensor.float()) for name, tensor in weights.items())
    whole = path.read_bytes()
    for length in range(16, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(LookonceError, match="Fetch the model's weights again"):
            Checkpoint(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_bad_checkpoints_are_refused_by_name(vinvl, tmp_path, zipped):
    folder, name = shutil.copytree(vinvl, tmp_path / "copy"), "backbone.body.layer3.20.bn2.running_var"
    weights = torch.load(vinvl / "seeded.pth", weights_only=True)["model"]

    class RunsCode:
        def __reduce__(self):
            return (shutil.rmtree, (str(folder),))

    for saved, message in [
        ({key: value for key, value in weights.items() if key != name}, f"lacks the tensor {name}"),
        (weights | {name: torch.ones(3)}, rf"{name} has shape \[3\], not \[32\]"),
        (weights | {"extra": RunsCode()}, "could run code"),
    ]:
        torch.save(saved, folder / "seeded.pth", _use_new_zipfile_serialization=zipped)
        with pytest.raises(LookonceError, match=message):
            VinVL(folder, DEFAULT_SETTINGS["vinvl"], Hardware("cpu", "fp32"))
    torch.save(weights, folder / "seeded.pth", _use_new_zipfile_serialization=False)
    write_json(folder / "labels.json", json.loads((vinvl / "labels.json").read_text()) | {"label_to_idx": {"cup": 1}})
    with pytest.raises(LookonceError, match="label_to_idx does not name the 11 outputs"):
        VinVL(folder, DEFAULT_SETTINGS["vinvl"], Hardware("cpu", "fp32"))


def test_the_default_detector_loads_from_the_hubs_layout(fill, vinvl, tmp_path, monkeypatch):
    """Through the hub's own client, from a cache that holds the published file names."""
    cache = tmp_path / "hub" / f"models--{DEFAULT_MODELS['objects'].name.replace('/', '--')}"
    (snapshot := cache / "snapshots" / ("a" * 40)).mkdir(parents=True)
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text("a" * 40)
    shutil.copy(vinvl / "seeded.pth", snapshot / "vinvl_vg_x152c4.pth")
    shutil.copy(vinvl / "labels.json", snapshot / "VG-SGG-dicts-vgoi6-clipped.json")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert fill(detector=None) == (2, 0)
    assert (
        status(tmp_path / "store")["sets"][0]["provenance"].items() >= {"family": "vinvl", "revision": "a" * 40}.items()
    )


def test_the_real_weights_find_a_cup_in_the_coffee_photo(tmp_path):
    try:
        DEFAULT_MODELS["objects"].fetch()
    except LookonceError:
        pytest.skip("VinVL's real weights cannot be downloaded")
    Image.fromarray(data.coffee()).save(tmp_path / "coffee.png")
    precompute(tmp_path / "store", tmp_path, captioner="none", vectors="none")
    assert any("cup" in each["class"] for each in show(tmp_path / "store", "coffee")["objects"])


@pytest.mark.parametrize(("side", "stride", "groups"), [(1, 1, 1), (1, 2, 1), (3, 2, 4), (7, 2, 1)])
def test_a_fused_convolution_equals_the_plain_one(monkeypatch, side, stride, groups):
    torch.manual_seed(0)
    weights, maps = (torch.randn(8, 8 // groups, side, side), torch.randn(8)), torch.randn(2, 9, 7, 8)

    def results():
        layer = convolution.Convolution(*weights, stride, groups)
        first = layer(maps), layer.products(maps)
        layer.steady_batch = len(maps)
        return *first, layer(maps, onto=-2 * layer(maps.flip(0), relu=False))

    fused = results()
    monkeypatch.setattr(convolution, "can_fuse", lambda *_: False)
    torch.testing.assert_close(fused, results(), atol=1e-4, rtol=1e-4)
