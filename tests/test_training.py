import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from safetensors.torch import load_file
from samples import write_colour_dataset, write_json, write_lines, write_photo, write_questions
from tiny_models import save_bart
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from lookonce.evaluate import score
from lookonce.precompute import look_at, precompute
from lookonce.store import LookonceError, import_features, status
from lookonce.train import ask, loop, predict, prompts, train
from lookonce.train.runs import Run

LEARN = {"steps": 150, "batch_size": 12, "lr": 1e-2, "holdout": 0.2, "hints": 0, "precision": "fp32"}
SHORT = {"steps": 6, "batch_size": 5, "lr": 1e-3, "holdout": 0.1, "hints": 0, "precision": "fp32", "device": "cpu"}


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def flags(colours, out, **options):
    options |= {"questions": colours[1], "annotations": colours[2], "out": out}
    return ["train", str(colours[0]), *(f"--{name.replace('_', '-')}={value}" for name, value in options.items())]


@pytest.fixture(scope="module")
def learnt(colours, t5, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learnt")
    train(*colours, folder, model=t5, top_k=2, **LEARN)
    return folder


def test_a_run_learns_and_its_predictions_score(learnt, colours, tmp_path):
    log = Run.open(learnt).read_log()
    assert [entry["step"] for entry in log] == list(range(1, 151))
    scores = [entry["holdout_accuracy"] for entry in log if "holdout_accuracy" in entry]
    assert len(scores) == 4 and scores[-1] >= 90
    predict(learnt, colours[1], tmp_path / "p.json")
    assert score(tmp_path / "p.json", colours[2])["accuracy"] >= 95
    with pytest.raises(LookonceError, match="--overwrite"):
        predict(learnt, colours[1], tmp_path / "p.json")


def test_plain_transformers_and_ask_give_the_same_answers(learnt, colours, t5):
    model, tokenizer = (kind.from_pretrained(learnt / "model") for kind in (AutoModelForSeq2SeqLM, AutoTokenizer))
    texts = [row["prompt"] for row in prompts(*colours[:2], model=t5, top_k=2)]
    tokens = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"), max_new_tokens=3)
    answers = [row["answer"] for row in predict(learnt, colours[1], precision="fp32")]
    assert answers == tokenizer.batch_decode(tokens, skip_special_tokens=True)
    question = json.loads(colours[1].read_text())["questions"][4]["question"]
    assert ask(learnt, 5, question) == {"answer": answers[4], "prompt": texts[4]}


def test_a_saved_flan_t5_keeps_its_untied_head(colours, tmp_path):
    train(*colours, tmp_path, model="google/flan-t5-small", steps=1, batch_size=1, lr=0, holdout=0, hints=0)
    tokens = torch.tensor([[363, 19, 48, 1]])
    saved, first = (AutoModelForSeq2SeqLM.from_pretrained(at) for at in (tmp_path / "model", "google/flan-t5-small"))
    torch.testing.assert_close(saved(tokens, labels=tokens).logits, first(tokens, labels=tokens).logits)


def test_ask_looks_at_a_new_file_as_the_store_did(tmp_path, t5, captioner, detector):
    photo = write_photo(tmp_path / "photos" / "a.png")
    models = {"captioner": captioner, "detector": detector, "vectors": "none", "min_confidence": 0}
    precompute(tmp_path / "store", photo.parent, **models)
    questions = write_questions(tmp_path / "q.json", [(1, "a.png", "what")])
    annotations = write_json(tmp_path / "a.json", [{"question_id": 1, "answers": ["red"]}])
    train(tmp_path / "store", questions, annotations, tmp_path / "run", model=t5, steps=1, hints=0)
    same_pixels = write_photo(tmp_path / "new.bmp")
    assert ask(tmp_path / "run", same_pixels, "what", look=look_at) == ask(tmp_path / "run", photo, "what")
    assert status(tmp_path / "store")["images"] == 1


@pytest.mark.parametrize("way", ["bart", "lora"])
def test_other_models_and_lora_learn_through_their_own_forward_pass(colours, t5, tmp_path, way):
    options = {"model": save_bart(tmp_path / "bart")} if way == "bart" else {"model": t5, "lora": 8}
    run = tmp_path / "run"
    train(*colours, run, **LEARN | options)
    predict(run, colours[1], tmp_path / "p.json")
    assert score(tmp_path / "p.json", colours[2])["accuracy"] >= 80
    assert AutoModelForSeq2SeqLM.from_pretrained(run / "model").config.is_encoder_decoder


def test_a_finished_run_is_kept_and_changes_are_refused_by_name(tmp_path, t5):
    files, store, run = write_colour_dataset(tmp_path), tmp_path / "store", tmp_path / "run"
    import_features(store, objects=files["objects"])
    data = (store, files["questions"], files["annotations"], run)
    first = train(*data, model=t5, **SHORT)
    other = write_lines(tmp_path / "other.jsonl", [{"image_id": key, "objects": []} for key in range(1, 61)])
    import_features(store, objects=other)
    assert train(*data, model=t5, **SHORT) == first
    with pytest.raises(LookonceError, match=r"--lr was 0\.001 and is now 0\.5"):
        train(*data, model=t5, **SHORT | {"lr": 0.5})
    with pytest.raises(LookonceError, match="the set of objects was boxes and is now other"):
        train(*data, model=t5, use=["other"], **SHORT)
    files["annotations"].write_text(files["annotations"].read_text().replace("red", "blue"))
    with pytest.raises(LookonceError, match=r"--annotations \(annotations.json\) has other content"):
        train(*data, model=t5, **SHORT)

    shutil.move(store, tmp_path / "moved")
    with pytest.raises(LookonceError, match="--store"):
        predict(run, files["questions"])
    assert len(predict(run, files["questions"], store=tmp_path / "moved")) == 60


def test_the_wrong_annotations_and_a_users_folder_are_refused(colours, t5, tmp_path):
    wrong = write_json(tmp_path / "a.json", [{"question_id": 10, "image_id": 2, "answers": ["red"]}])
    with pytest.raises(LookonceError, match=r"no answers for 60 of the questions.*: 10, 20"):
        train(*colours[:2], wrong, tmp_path / "run", model=t5)
    with pytest.raises(LookonceError, match="already exists and is not a run"):
        train(*colours, tmp_path, model=t5)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(colours, t5, tmp_path, stop):
    options = SHORT | {"model": t5, "steps": 120, "dropout": 0.1, "answers": "sample"}
    every = 0.05 if stop == signal.SIGKILL else 999
    script = f"from lookonce.train import loop; loop.CHECKPOINT_EVERY_SECONDS = {every}; import lookonce.cli.__main__"
    broken, log = tmp_path / "broken", tmp_path / "broken" / "log.jsonl"
    with subprocess.Popen([sys.executable, "-c", script, *flags(colours, broken, **options)]) as process:
        while process.poll() is None and not (log.exists() and log.read_text().count("\n") > 30):
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode and (broken / "checkpoint.pt").exists()
    with pytest.raises(LookonceError, match="has not finished"):
        predict(broken, colours[1])

    for run in (broken, tmp_path / "whole"):
        train(*colours, run, **options)
    torch.testing.assert_close(weights(broken), weights(tmp_path / "whole"), rtol=0, atol=0)
    logs = [[(row["step"], row["loss"]) for row in Run.open(run).read_log()] for run in (broken, tmp_path / "whole")]
    assert logs[0] == logs[1] and not (broken / "checkpoint.pt").exists()


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(colours, t5, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_EVERY_SECONDS", 0)
    monkeypatch.setattr(loop, "learning_rate", lambda step, *_: 1e-3 if step < 3 else float("inf"))
    with pytest.raises(LookonceError, match=r"stopped being finite by step 4\. The last good checkpoint is kept"):
        train(*colours, tmp_path, model=t5, **SHORT)
    saved = torch.load(tmp_path / "checkpoint.pt", weights_only=True)
    assert saved["progress"]["step"] == 3 and all(weight.isfinite().all() for weight in saved["weights"].values())


def test_two_processes_equal_one(colours, t5, tmp_path):
    # 54 questions in batches of 53: the shares are uneven, and in every other step one process has nothing.
    options = SHORT | {"model": t5, "batch_size": 53}
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes=2"]
    launch += ["--main_process_ip=127.0.0.1", f"--main_process_port={20000 + os.getpid() % 9999}", "-m", "lookonce.cli"]
    subprocess.run([*launch, *flags(colours, tmp_path / "two", **options)], check=True, timeout=300)
    train(*colours, tmp_path / "one", **options)
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), rtol=0, atol=2e-5)
    for one, two in zip(*(Run.open(tmp_path / name).read_log() for name in ("one", "two")), strict=True):
        assert two["loss"] == pytest.approx(one["loss"], rel=1e-5)
        assert two.get("holdout_accuracy") == one.get("holdout_accuracy")

    answering = ["predict", tmp_path / "two", "--questions", colours[1], "--out", tmp_path / "p.json", "--device=cpu"]
    subprocess.run([*launch, *answering], check=True, timeout=300)
    assert json.loads((tmp_path / "p.json").read_text()) == predict(tmp_path / "two", colours[1], device="cpu")


def test_a_tracker_gets_the_log(colours, t5, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    result = train(*colours, tmp_path, model=t5, trackers=["tensorboard"], **SHORT)
    losses = EventAccumulator(str(tmp_path / "lookonce")).Reload().Scalars("loss")
    assert (losses[-1].step, losses[-1].value) == (6, pytest.approx(result["loss"]))
    with pytest.raises(LookonceError, match="--tracker nothing is not installed"):
        train(*colours, tmp_path / "other", model=t5, trackers=["nothing"])
