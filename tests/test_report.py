import csv
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from samples import box, write_lines

from lookonce.evaluate import report, sweep
from lookonce.evaluate.comparing import differences
from lookonce.evaluate.thesis_figures import has_thesis_features
from lookonce.store import LookonceError, import_features
from lookonce.train import prompts

NASTY = ["<script>alert(1)</script>", "=1+1", "50% & \\input{x}", "$a_b$ | [c]"]


@pytest.fixture(scope="module")
def swept(tmp_path_factory, t5):
    folder = tmp_path_factory.mktemp("swept")
    rows = list(enumerate(NASTY, 1))
    import_features(
        folder / "store",
        objects=write_lines(
            folder / "o.jsonl", [{"image_id": key, "objects": [box(text)] * key} for key, text in rows]
        ),
    )
    questions = [{"image": key, "question": text, "answers": [text], "question_type": text} for key, text in rows]
    asked = write_lines(folder / "q.jsonl", questions)
    (folder / "grid.toml").write_text(
        "title = '=<script>%'\nseeds = [0, 1]\n[options]\nhints = 0\nmax-tokens = 40\n[grid]\ntop-k = [1, 4]"
    )
    sweep(
        folder / "store", folder / "grid.toml", asked, None, folder / "sweep", test_questions=asked, model=t5, steps=1
    )
    return folder / "sweep"


def written(swept, path):
    report(swept, path)
    return path.read_text()


def test_text_stays_text_in_the_page(swept, tmp_path):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(page := written(swept, tmp_path / "r.html"))
    assert "script" not in tags and set(NASTY) <= set(texts)
    assert not re.search(r'(src|href)="(?!data:)', page) and "also training questions" in page


def test_text_stays_text_in_the_csv(swept, tmp_path):
    rows = list(csv.DictReader(written(swept, tmp_path / "r.csv").splitlines()))
    cells = {cell for row in rows for cell in row.values()}
    assert {"'=1+1", NASTY[0], NASTY[2]} <= cells and not [cell for cell in cells if cell.startswith("=")]


def test_the_share_that_was_cut_is_that_of_the_prompts(swept, t5, tmp_path):
    rows = csv.DictReader(written(swept, tmp_path / "r.csv").splitlines())
    built = [
        prompts(swept.parent / "store", swept.parent / "q.jsonl", model=t5, top_k=k, max_tokens=40) for k in (1, 4)
    ]
    expected = [25 * sum(row["cut"] for row in each) for each in built]
    assert [float(row["value"]) for row in rows if row["column"] == "Cut (%)"] == expected and expected[1] > 0


def test_text_stays_text_in_latex_and_markdown(swept, tmp_path):
    latex, markdown = (written(swept, tmp_path / name) for name in ("r.tex", "r.md"))
    assert r"50\% \& \textbackslash{}input\{x\}" in latex and not re.search(r"(?<!\\)%|<|\\input", latex)
    assert r"\<script\>" in markdown and r"\$a\_b\$ \| \[c\]" in markdown and "<script>" not in markdown


def test_nothing_is_overwritten_and_bad_names_are_refused(swept, tmp_path):
    written(swept, tmp_path / "r.md")
    for folder, name, message in [
        (swept, "r.md", "already exists"),
        (swept, "r.pdf", "extension"),
        (tmp_path, "s.md", "not a sweep"),
    ]:
        with pytest.raises(LookonceError, match=message):
            report(folder, tmp_path / name)


def test_the_interval_is_paired_and_matches_the_normal_one():
    random = np.random.default_rng(0)
    base = random.random((1, 4000))
    gain = random.normal(0.01, 0.02, 4000)
    same, better = differences([base, base, base + gain], np.arange(4000))
    margin = 196 * gain.std() / 4000**0.5
    assert same == pytest.approx((0, 0, 0)) and better.is_clear
    assert better == pytest.approx(100 * gain.mean() + np.array([0, -margin, margin]), abs=margin / 10)


def test_seeds_that_disagree_and_questions_of_one_image_widen_it():
    base = np.full((3, 1000), 0.5)
    assert not differences([base, base + np.array([[0.1], [0.0], [-0.04]])], np.arange(1000))[0].is_clear
    gain = np.repeat([0.1, 0.1, -0.1, 0.1, -0.1], 200)
    assert differences([base, base + gain], np.arange(1000))[0].is_clear
    assert not differences([base, base + gain], np.arange(1000) // 200)[0].is_clear


def test_only_the_thesiss_own_models_make_its_features():
    def made_by(model):
        return {"objects": {"provenance": {"model": model}}}

    assert has_thesis_features(made_by("michelecafagna26/vinvl_vg_x152c4"))
    assert not has_thesis_features(made_by("facebook/detr-resnet-50"))
    assert not has_thesis_features({"captions": {"provenance": {"files": []}}})
