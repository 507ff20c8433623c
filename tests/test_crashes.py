"""However a writer dies, the same command finishes the job, and the store equals a clean one."""

import itertools
import multiprocessing
import shutil
import signal
import subprocess
import sys
import threading

import doomed_job
import pytest
from doomed_job import contents, job, resume_and_compare
from samples import box, write_json, write_lines, write_photo

from lookonce.store import LookonceError, Store, import_features, remove, status, verify
from lookonce.store.index import connect


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return doomed_job.write_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture(scope="module")
def clean(inputs):
    job(inputs, inputs / "clean")
    return contents(inputs / "clean")


def exit_code(target, *arguments):
    context = multiprocessing.get_context("forkserver")
    process = context.Process(target=target, args=arguments, daemon=True)
    process.start()
    process.join(100)
    return process.exitcode


@pytest.mark.parametrize("how", ["kill", "full disk", "ctrl-c"])
def test_failing_at_every_step(inputs, clean, tmp_path, how):
    for step in itertools.count():
        code = exit_code(doomed_job.fail_at_step, inputs, tmp_path / str(step), step, how)
        if code == 0:
            break
        assert code == (-signal.SIGKILL if how == "kill" else 1)
        resume_and_compare(inputs, tmp_path / str(step), clean)
    assert step > 40


def test_being_killed_at_random(inputs, clean, tmp_path):
    for seed in range(50):
        assert exit_code(doomed_job.kill_at_random, inputs, tmp_path / str(seed), seed) == -signal.SIGKILL
        resume_and_compare(inputs, tmp_path / str(seed), clean)


def test_a_really_full_disk(inputs, tmp_path):
    mounted = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=40m tmpfs "$0" && exec "$@"',
    ]
    if not shutil.which("unshare") or subprocess.run([*mounted, tmp_path, "true"]).returncode:
        pytest.skip("a small file system cannot be mounted here")
    done = subprocess.run(
        [*mounted, tmp_path, sys.executable, doomed_job.__file__, inputs, tmp_path], capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()[-3000:]
    assert int(done.stdout) >= 10


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def test_repair_sets_a_damaged_shard_aside_and_only_its_rows_are_redone(tmp_path):
    inputs, store = doomed_job.write_inputs(tmp_path), tmp_path / "store"
    job(inputs, store)
    write_photo(inputs / "photos" / "late.png")
    job(inputs, store)
    expected, opened = contents(store), Store.open(store)
    damaged = [opened.named(name).table.shards[-1] for name in ("detector", "words.vec", "captions")]
    flip_a_byte(damaged[0])
    flip_a_byte(damaged[1])
    damaged[2].write_bytes(damaged[2].read_bytes()[:999])
    with pytest.raises(LookonceError, match=f"{damaged[2].name} is damaged.*--repair"):
        Store.open(store).image(0)
    names = [path.relative_to(store).as_posix() for path in damaged]
    assert verify(store).items() >= {"ok": False, "damaged": names}.items() and damaged[0].exists()

    assert verify(store, repair=True)["damaged"] == names and verify(store)["ok"]
    assert len(list((store / "damaged").iterdir())) == 3
    assert job(inputs, store).items() >= {"computed": 1, "cached": 3}.items()
    assert contents(store) == expected


@pytest.mark.parametrize("harm", ["removed", "cut", "edited"])
def test_repair_rebuilds_the_index(inputs, clean, tmp_path, harm):
    job(inputs, tmp_path)
    if harm == "removed":
        shutil.rmtree(tmp_path / "index")
    elif harm == "cut":
        for path in (tmp_path / "index").glob("*/data/*"):
            path.write_bytes(b"")
    else:
        connect(Store.open(tmp_path)).open_table("images").update("image_id = 0", {"caption": "other"})
    assert verify(tmp_path)["index_problem"]
    verify(tmp_path, repair=True)
    assert verify(tmp_path)["ok"] and contents(tmp_path) == clean


def test_readers_stay_right_while_many_small_jobs_write_and_compact(tmp_path):
    inputs, store = doomed_job.write_inputs(tmp_path), tmp_path / "store"
    job(inputs, store)
    early, early_view = Store.open(store), Store.open(store).view()
    first = early_view.image(1)

    def add_photos():
        for number in range(10, 30):
            write_photo(inputs / "photos" / f"{number:012d}.png", number, (8, 8))
            job(inputs, store)

    writer, counts = threading.Thread(target=add_photos), []
    writer.start()
    while writer.is_alive():
        opened = Store.open(store)
        assert opened.image(1) == first
        counts.append(len(opened.objects()))
        assert status(store)["images"] >= counts[-1]
    assert counts == sorted(counts) and len(set(counts)) > 5
    assert early.image(1) == early_view.image(1) == first
    assert all(len(table.shards) <= 3 for table in Store.open(store).tables)
    assert verify(store).items() >= {"ok": True, "images": 24}.items()


def test_removing_a_set_leaves_the_others(tmp_path):
    store = tmp_path / "store"
    for name in ("old", "new"):
        import_features(
            store, objects=write_lines(tmp_path / f"{name}.jsonl", [{"image_id": 1, "objects": [box(name)]}])
        )
    import_features(store, write_json(tmp_path / "captions.json", [{"image_id": 1, "caption": "A cup."}]))
    with pytest.raises(LookonceError, match="no feature set named"):
        remove(store, "..")
    assert remove(store, "new")["rows"] == 1
    assert Store.open(store).image(1)["objects"][0]["class"] == "old"
    assert sorted(path.name for path in (store / "sets").iterdir()) == ["captions", "old"] and verify(store)["ok"]
