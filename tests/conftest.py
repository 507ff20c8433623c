"""Tiny models and a small dataset, built here so that most tests need no download."""

import multiprocessing
from pathlib import Path

import pytest
import samples
import tiny_models

from lookonce.cli.app import main
from lookonce.store import import_features

SHARED = Path(__file__).parents[2] / "shared"
# The crash tests fork hundreds of jobs from a process that has imported the libraries but never used them, which saves
# seconds each time. It is set here since any test may be the one that starts that process, as a DataLoader does.
multiprocessing.set_forkserver_preload(["lancedb", "scipy.sparse", "lookonce.precompute", "PIL.Image"])


@pytest.fixture
def lookonce(capsys):
    def run(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        assert (1 if isinstance(stopped.value.code, str) else stopped.value.code) == code, stopped.value.code
        return capsys.readouterr().out or stopped.value.code

    return run


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(f"the real data in {SHARED} is absent")
    return SHARED


@pytest.fixture(scope="session")
def t5(tmp_path_factory):
    return tiny_models.save_t5(tmp_path_factory.mktemp("t5"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny_models.save_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    return tiny_models.save_detector(tmp_path_factory.mktemp("detector"))


@pytest.fixture(scope="session")
def captioner(tmp_path_factory):
    return tiny_models.save_captioner(tmp_path_factory.mktemp("captioner"))


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """A store, questions and annotations in which the answer can be read off the objects. Tests must not change it."""
    folder = tmp_path_factory.mktemp("colours")
    files = samples.write_colour_dataset(folder)
    import_features(folder / "store", files["captions"], files["objects"])
    return folder / "store", files["questions"], files["annotations"]
