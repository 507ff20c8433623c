import ast
import subprocess
import sys
from pathlib import Path

import pytest

MAY_IMPORT = {
    "store": set(),
    "precompute": {"store"},
    "train": {"store"},
    "evaluate": {"store", "train"},
    "cli": {"store", "precompute", "train", "evaluate"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_point_one_way(package):
    imported = set()
    for path in (Path(__file__).parents[1] / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not node.level
                imported |= {f"{node.module}.{name.name}" for name in node.names}
            elif isinstance(node, ast.Import):
                imported |= {name.name for name in node.names}
    ours = {name.split(".")[1] for name in imported if name.startswith("lookonce.")}
    assert ours and ours <= MAY_IMPORT[package] | {package}


def modules_after(*arguments):
    script = "import sys\nfrom lookonce.cli.app import main\ntry: main()\nfinally: print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, check=True)
    return set(done.stdout.decode().splitlines()[-1].split())


def test_reading_a_store_imports_neither_torch_nor_lancedb(colours):
    for arguments in [("status", colours[0]), ("show", colours[0], 1)]:
        modules = modules_after(*arguments)
        assert "h5py" in modules and not modules & {"torch", "transformers", "lancedb", "fasttext", "pandas"}


def test_help_imports_no_library():
    for command in [(), ("train",), ("multi", "train")]:
        assert not modules_after(*command, "--help") & {"numpy", "polars", "torch", "pydantic"}
