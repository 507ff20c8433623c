"""On loopback, with Ray's usage reporting off."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import plain_oscar
import plain_vinvl
import psutil
import pytest
from polars.testing import assert_frame_equal
from samples import write_photo
from test_vinvl import BERT, WIDTH

from lookonce.evaluate import sweep
from lookonce.precompute import precompute
from lookonce.store import LookonceError, Store, verify
from lookonce.store.ray_cluster import loopback_only

PHOTOS = 24


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    for number in range(PHOTOS):
        write_photo(folder / "photos" / f"{number}.png", number, (90, 10))
    (folder / "photos" / "bad.png").write_text("no picture")
    plain_vinvl.save_seeded(folder / "vinvl", width=8, groups=4, classes=12, attributes=9)
    plain_oscar.save_seeded(folder / "oscar", WIDTH, **BERT)
    models = {"detector": folder / "vinvl", "captioner": folder / "oscar", "vectors": "none"}
    return models | {"images": folder / "photos", "device": "cpu", "precision": "fp32"}


def assert_equals_a_local_run(store, job):
    precompute(store.with_name("clean"), **job)
    for found, expected in zip(*(Store.open(path).tables for path in (store, store.with_name("clean"))), strict=True):
        assert_frame_equal(found.read().sort("image_id"), expected.read().sort("image_id"), abs_tol=1e-3)
    assert verify(store)["ok"] and not list(store.glob(".partial*"))


def busy_workers():
    def is_busy(process):
        try:
            return "ray::MapWorker" in " ".join(process.cmdline())
        except psutil.Error:
            return False

    return [process for process in psutil.Process().children(recursive=True) if is_busy(process)]


def test_a_worker_killed_midway_on_two_nodes(job, colours, t5, tmp_path):
    store = tmp_path / "store"
    with loopback_only():
        import ray
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 10**8}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            ray.init(cluster.address, log_to_driver=False)
            assert [each["NodeManagerAddress"] for each in ray.nodes()] == ["127.0.0.1"] * 2
            with ThreadPoolExecutor() as pool:
                running = pool.submit(precompute, store, **job, ray=cluster.address)
                while not running.done() and len(list(store.glob("images/*.h5"))) < 2:
                    time.sleep(0.01)
                workers = busy_workers()
                assert len(workers) == 2 or running.result()
                workers[0].kill()
                assert len(Store.open(store).images) < PHOTOS
                result = running.result(400)
            assert (result["computed"], [failure["image"] for failure in result["failed"]]) == (PHOTOS, ["bad.png"])

            (grid := tmp_path / "grid.toml").write_text("seeds = [0]\n[options]\nsteps = 3\n[grid]\nlr = [1e-3, 1e30]")
            swept = sweep(colours[0], grid, *colours[1:], tmp_path / "sweep", model=t5, hints=0, ray=cluster.address)
            assert swept["trained"] == 1 and "stopped being finite" in swept["failed"][0]["reason"]

            broken = shutil.copytree(job["detector"], tmp_path / "broken")
            (broken / "labels.json").unlink()
            with pytest.raises(LookonceError, match=r"^\S+broken must hold one \.json"):
                precompute(tmp_path / "other", **job | {"detector": broken}, ray=cluster.address)
        finally:
            ray.shutdown()
            cluster.shutdown()
    assert_equals_a_local_run(store, job)


def test_ray_local_from_the_command_line(job, tmp_path):
    job = job | {"captioner": "none", "images": write_photo(tmp_path / "photos" / "a.png", size=(90, 10)).parent}
    command = [sys.executable, "-m", "lookonce.cli", "precompute", "store", "--ray=local"]
    subprocess.run(
        [*command, *(f"--{name}={value}" for name, value in job.items())], cwd=tmp_path, check=True, timeout=400
    )
    assert_equals_a_local_run(tmp_path / "store", job)
