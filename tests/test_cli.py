import json
import re

from samples import write_photo


def test_every_command_prints_json_or_text(lookonce, colours, t5, tmp_path):
    store, run, predictions = tmp_path / "store", tmp_path / "run", tmp_path / "p.json"
    questions, annotations = ("--questions", colours[1]), ("--annotations", colours[2])
    shrunk = ["--model", t5, "--steps", 1, "--seed", 0, "--no-captions", "--out", sweep := tmp_path / "sweep"]
    commands = [
        (["import", store, "--objects", colours[1].with_name("boxes.jsonl")], {"images"}, "60 images"),
        (["precompute", store, *questions, "--vectors", "train"], {"computed", "cached", "failed"}, "0 failed"),
        (["status", store], {"images"}, "60 images and 60 questions"),
        (
            ["show", store, 1, "--question", "Unseen words?", "--top-k", 1],
            {"width", "caption", "objects"},
            "Similarity",
        ),
        (["prompts", store, *questions, "--model", t5, "--top-k", "all"], {"question_id", "prompt"}, "objects:"),
        (["train", store, *questions, *annotations, "--out", run, "--model", t5, "--steps", 2], {"loss"}, "2 steps"),
        (["predict", run, *questions, "--out", predictions, "--overwrite"], {"questions"}, "60 answers"),
        (["score", predictions, *annotations], {"accuracy", "per_question", "per_type", "scorer"}, "Accuracy"),
        (["verify", store], {"ok", "damaged"}, "The index matches"),
        (["sweep", store, "sizes", *questions, *annotations, *shrunk], {"trained", "cached"}, "0 trained, 1 cached"),
        (["report", sweep, "--out", tmp_path / "r.md", "--overwrite"], {"settings"}, "Wrote"),
    ]
    for arguments, keys, text in commands:
        documents = [json.loads(line) for line in lookonce(*arguments, "--json").splitlines()]
        assert len(documents) == (60 if arguments[0] == "prompts" else 1) and keys <= documents[0].keys()
        assert text in lookonce(*arguments)
    assert "answer" in json.loads(lookonce("ask", run, 1, "what is", "--json"))
    assert len(lookonce("ask", run, 1, "what is", "--candidates", 3).splitlines()) == 4
    assert json.loads(lookonce("search", store, "red cup", "--class", "cup", "--json"))[0].keys() >= {
        "image_id",
        "score",
    }
    assert "60 images" in lookonce("export", store, "--out", tmp_path / "out.parquet")
    assert "Removed boxes" in lookonce("remove", store, "boxes")


def test_the_multi_commands_print_json_or_text(lookonce, colours, t5, bert, tmp_path):
    run, predictions, image_set = tmp_path / "run", tmp_path / "p.json", ("--set", tmp_path / "set.jsonl")
    labelled = ["--questions", colours[1], "--annotations", colours[2]]
    models = ["--model", t5, "--encoder", bert, "--hints", 0, "--steps", 2]
    for arguments, key, text in [
        (["build", colours[0], *labelled, "--out", image_set[1], "--overwrite"], "questions", "over 60 images"),
        (["train", colours[0], *image_set, "--out", run, *models], "loss", "2 steps"),
        (["predict", run, *image_set, "--out", predictions, "--overwrite"], "questions", "60 answers"),
        (["score", predictions, *image_set], "image_accuracy", "chance is 25.00"),
    ]:
        assert key in json.loads(lookonce("multi", *arguments, "--json")) and text in lookonce("multi", *arguments)
    assert "weights" in lookonce("ask", run, 1, 2, 3, "what is", "--draw", tmp_path / "weights.png")
    assert "objects:" in lookonce("prompts", colours[0], *labelled[:2], "--run", run)
    assert "reads one image" in lookonce("ask", run / "reader", 1, 2, "what is", code=1)


def test_bad_input_gives_one_message_and_a_failure(lookonce, colours, tmp_path):
    store, questions, annotations = colours
    for arguments, message in [
        (["status", tmp_path], "not a Lookonce store"),
        (["show", store, 999], "has no image 999"),
        (["show", store, 1, "--rank", "size"], "Choose one of"),
        (["show", store, 1, "--top-k", "-1"], "--top-k must be"),
        (["prompts", store, "--questions", annotations], "Expected a question file"),
        (["score", tmp_path / "absent", "--annotations", annotations], "cannot be read"),
        (["predict", store, "--questions", questions, "--out", tmp_path / "p.json"], "is not a run"),
        (["import", questions / "store", "--objects", questions.with_name("boxes.jsonl")], "Not a directory"),
        (["download", "coco", tmp_path / "data"], "Choose one of"),
        (["sweep", store, "ranks", "--questions", questions, "--out", tmp_path / "sweep"], "nor a shipped grid"),
        (["demo", store], "already holds other files"),
    ]:
        assert re.fullmatch(f"Error: .*{message}.*", lookonce(*arguments, code=1))


def test_a_failed_image_shows_in_the_exit_status(lookonce, detector, tmp_path):
    write_photo(tmp_path / "photos" / "good.jpg").with_name("bad.jpg").write_text("no picture")
    models = ["--detector", detector, "--captioner", "none", "--vectors", "none"]
    output = lookonce("precompute", tmp_path / "store", "--images", tmp_path / "photos", *models, code=1)
    assert "1 computed" in output and "Failed: bad.jpg" in output


def test_the_demo_on_real_models(lookonce, tmp_path):
    output = lookonce("demo", tmp_path)
    assert re.search(r"Caption: A .*coffee.*\.\n", output) and re.search(r"^cup ", output, re.M)
    assert "means nothing" in output and re.search(r"What animal is this\? +cat", output)
