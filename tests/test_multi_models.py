import json
import os
import signal
from itertools import count

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from plain_vinvl import save_seeded
from safetensors.torch import load_file
from samples import COLOURS, write_json, write_lines
from tiny_models import save_timm

from lookonce.evaluate import multi_score, multi_sweep, report
from lookonce.precompute import look_at, precompute
from lookonce.store import LookonceError, Store, import_features, verify
from lookonce.train import ask, multi_build, multi_predict, multi_train, predict
from lookonce.train.multi import attention_network, question_states
from lookonce.train.multi.attention import AttentionModel, spread_cells

NO_MODELS = {"captioner": "none", "detector": "none", "vectors": "none"}
ATTENTION = {"question_encoder": "lstm", "batch_size": 8, "lr": 3e-3, "holdout": 0, "precision": "fp32"}


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setattr(attention_network, "WIDTH", 32)


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    """Pictures of two halves. A question names the top colour, which no distractor has, and asks for the other."""
    folder = tmp_path_factory.mktemp("flags")
    (folder / "images").mkdir()
    random, ids, rows = np.random.default_rng(0), count(1), {}
    for split, groups in [("train", 12), ("test", 4)]:
        rows[split] = []
        for _ in range(groups):
            images = [next(ids) for _ in range(2)]
            for image, top, bottom in zip(
                images, random.permutation(["red", "green"]), random.choice(["blue", "white"], 2), strict=True
            ):
                picture = Image.new("RGB", (32, 32), bottom)
                picture.paste(top, (0, 0, 32, 16))
                picture.save(folder / "images" / f"{image:012d}.png")
                row = {"question_id": image, "question": f"what is {top}", "answers": [bottom]}
                rows[split].append(row | {"image_ids": images, "true_image_ids": [image]})
    precompute(folder / "store", folder / "images", grid=save_timm(folder / "resnet", "test_resnet"), **NO_MODELS)
    return folder / "store", *(write_lines(folder / f"{split}.jsonl", each) for split, each in rows.items())


def scored(run, image_set):
    multi_predict(run, image_set, run.with_name("p.json"), overwrite=True)
    return multi_score(run.with_name("p.json"), image_set)


@pytest.mark.parametrize(("architecture", "width", "stop"), [("resnet10t", 256, 7), ("vgg11", 512, -1)])
def test_grids_are_the_models_last_map_of_14_by_14(architecture, width, stop, flags, tmp_path):
    picture = Image.open(flags[0].with_name("images") / f"{1:012d}.png")
    (tmp_path / "images").mkdir()
    picture.save(tmp_path / "images" / "a.png")
    folder = save_timm(tmp_path / "model", architecture)
    assert (
        precompute(tmp_path / "store", tmp_path / "images", grid=folder, precision="fp32", **NO_MODELS)["computed"] == 1
    )
    cells = Store.open(tmp_path / "store").view(grids=True)[0]["grids"]
    model = timm.create_model(f"local-dir:{folder}", True).eval()
    layers = list(model.features if architecture == "vgg11" else model.children())[:stop]
    pixels = (np.asarray(picture.resize((224, 224))) / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    plain = torch.nn.Sequential(*layers)(torch.tensor(pixels).float().permute(2, 0, 1)[None]).detach()
    assert cells.dtype == np.float16 and cells.shape == (196, width)
    np.testing.assert_allclose(cells, plain[0].flatten(1).T, rtol=2e-3, atol=1e-4)
    assert (
        precompute(tmp_path / "store", tmp_path / "images", **NO_MODELS)["computed"] == 0
        and verify(tmp_path / "store")["ok"]
    )


@pytest.mark.parametrize("loss", ["word", "joint", "annealed", "embedding"])
def test_the_attention_model_learns_under_each_loss(flags, bert, tmp_path, loss):
    multi_train(*flags[:2], tmp_path / "run", loss=loss, encoder=bert, steps=100, **ATTENTION)
    assert scored(tmp_path / "run", flags[2])["word_accuracy" if loss == "word" else "both_accuracy"] == 100


def test_any_number_of_images_in_any_order_and_new_files(flags, bert, tmp_path):
    multi_train(*flags[:2], run := tmp_path / "run", steps=5, all_cells=True, **ATTENTION | {"question_encoder": bert})
    first = ask(run, [1, 2, 3, 4, 5], "what is red", precision="fp32", draw=tmp_path / "weights.png")
    second = ask(run, [4, 1, 5, 3, 2], "what is red", precision="fp32")
    assert second["weights"] == pytest.approx([first["weights"][place] for place in (3, 0, 4, 2, 1)], abs=1e-6)
    assert len(set(first["weights"])) > 1 and first["answer"] == second["answer"]
    assert Image.open(tmp_path / "weights.png").width > 1000
    Image.open(flags[0].with_name("images") / f"{1:012d}.png").save(tmp_path / "new.bmp")
    again = ask(run, [tmp_path / "new.bmp", 2, 3, 4, 5], "what is red", precision="fp32", look=look_at)
    assert again["weights"] == pytest.approx(first["weights"], abs=1e-2)

    rows = [
        {"question_id": size, "question": "what is red" + " a" * size, "image_ids": [*range(1, size)]}
        for size in (2, 4, 7)
    ]
    together = multi_predict(run, write_lines(tmp_path / "mixed.jsonl", rows), precision="fp32")
    alone = [ask(run, row["image_ids"], row["question"], precision="fp32") for row in rows]
    assert [(str(row["image_id"]), row["answer"]) for row in together] == [
        (row["image"], row["answer"]) for row in alone
    ]
    with pytest.raises(LookonceError, match="multi predict"):
        predict(run, flags[2])


def test_a_step_sees_one_cell_of_every_block_and_the_steps_see_them_all():
    drawn = [spread_cells(196, seed) for seed in range(40)]
    assert all(len({(cell // 28, cell % 14 // 2) for cell in cells}) == len(cells) == 49 for cells in drawn)
    assert set(np.concatenate(drawn)) == set(range(196))


def test_kept_question_states_train_the_same_model(flags, bert, tmp_path, monkeypatch):
    rows = [json.loads(line) for line in flags[1].read_text().splitlines()]
    uneven = [row | {"question": row["question"] + " a" * (place % 3)} for place, row in enumerate(rows)]
    image_set, losses = write_lines(tmp_path / "set.jsonl", uneven), []
    for most in (0, 1000):
        monkeypatch.setattr(question_states, "_MOST_KEPT_TOKENS", most)
        options = ATTENTION | {"question_encoder": bert, "steps": 4}
        losses.append(multi_train(flags[0], image_set, tmp_path / str(most), **options)["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_a_stopped_run_ends_as_an_unbroken_one_and_the_weight_anneals(flags, tmp_path, monkeypatch):
    options, weights, forward = ATTENTION | {"epochs": 3, "dropout": 0.1}, [], AttentionModel.forward
    multi_train(*flags[:2], tmp_path / "whole", **options)

    def interrupted(model, *arguments):
        weights.append(model._image_weight())
        if model.epoch == 1 and weights.count(2) == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return forward(model, *arguments)

    monkeypatch.setattr(AttentionModel, "forward", interrupted)
    with pytest.raises(KeyboardInterrupt):
        multi_train(*flags[:2], tmp_path / "broken", **options)
    with pytest.raises(LookonceError, match="--loss was annealed"):
        multi_train(*flags[:2], tmp_path / "broken", loss="word", **options)
    multi_train(*flags[:2], tmp_path / "broken", **options)
    assert weights[-5:] == [2, 2, 1, 1, 1]
    torch.testing.assert_close(
        *(load_file(tmp_path / name / "model/model.safetensors") for name in ("whole", "broken")), rtol=0, atol=0
    )


def test_regions_stand_beside_the_grids(flags, tmp_path):
    (tmp_path / "images").mkdir()
    for number in (1, 2):
        Image.new("RGB", (400, 20), COLOURS[number]).save(tmp_path / "images" / f"{number:012d}.png")
    detector = save_seeded(tmp_path / "vinvl", width=8, groups=2, classes=6, attributes=6)
    models = NO_MODELS | {"detector": detector, "grid": flags[0].with_name("resnet")}
    precompute(tmp_path / "store", tmp_path / "images", regions=True, **models)
    image_set = write_lines(tmp_path / "set.jsonl", map(json.loads, flags[1].read_text().splitlines()[:2]))
    multi_train(
        tmp_path / "store", image_set, tmp_path / "run", method="attention", regions=True, steps=60, **ATTENTION
    )
    assert scored(tmp_path / "run", image_set)["both_accuracy"] == 100
    assert load_file(tmp_path / "run/model/model.safetensors")["regions.weight"].shape == (32, 70)


def test_the_report_has_chance_and_both_blind_baselines(flags, tmp_path):
    (tmp_path / "grid.toml").write_text('seeds = [0]\n[grid]\nloss = ["joint"]')
    arguments = (flags[0], tmp_path / "grid.toml", *flags[1:], tmp_path / "sweep")
    assert multi_sweep(*arguments, steps=100, **ATTENTION) == {"trained": 3, "cached": 0, "failed": []}
    assert multi_sweep(*arguments, steps=100, **ATTENTION)["cached"] == 3 and not list(
        tmp_path.glob("sweep/runs/*/model")
    )
    seeing, no_question, no_images = report(tmp_path / "sweep", tmp_path / "r.html")["settings"]
    assert (seeing["image_accuracy"], no_question["image_accuracy"]) == (100, 50) and no_images["mean"] < seeing["mean"]
    assert all(
        words in (tmp_path / "r.html").read_text() for words in ("Chance", "sees the question", "sees the images")
    )
    with pytest.raises(LookonceError, match="share 24 images"):
        multi_sweep(*arguments[:3], flags[1], tmp_path / "other")


def test_the_text_route_learns_and_never_reads_captions_that_saw_the_question(colours, t5, bert, tmp_path):
    store, image_set, run = tmp_path / "store", tmp_path / "set.jsonl", tmp_path / "run"
    import_features(store, objects=colours[0].with_name("boxes.jsonl"))
    precompute(store, questions=colours[1], vectors="none")
    import_features(
        store, write_json(tmp_path / "leak.json", {str(10 * n): "leak" for n in range(1, 61)}), caption_ids="question"
    )
    multi_build(store, *colours[1:], image_set)
    options = {"model": t5, "encoder": bert, "top_k": 1, "hints": 0, "lr": 1e-2, "batch_size": 12, "precision": "fp32"}
    with pytest.raises(LookonceError, match="give the image away"):
        multi_train(store, image_set, run, use=["leak"], **options)
    with pytest.raises(LookonceError, match="--loss does not apply"):
        multi_train(store, image_set, run, loss="word", **options)
    multi_train(store, image_set, run, steps=300, **options)
    result = scored(run, image_set)
    assert result["image_accuracy"] > 40 and result["both_accuracy"] > 0.9 * result["image_accuracy"]
    row, predicted = json.loads(image_set.read_text().splitlines()[0]), multi_predict(run, image_set)[0]
    asked = ask(run, row["image_ids"], row["question"])
    assert (asked["image"], asked["answer"]) == (str(predicted["image_id"]), predicted["answer"])
    assert "leak" not in asked["prompt"]
    with pytest.raises(LookonceError, match="--lr was"):
        multi_train(store, image_set, run, steps=300, **options | {"lr": 1e-3})
