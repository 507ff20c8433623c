"""Against a local server that drops connections, cuts files short and has bad moments."""

import io
import json
import tarfile
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from samples import write_photo

from lookonce.store import LookonceError, download, fetching
from lookonce.store.downloading import DATASETS

COCO = "/s3.amazonaws.com/images.cocodataset.org/"
IDS = {"train": [9, 25, 9], "val": [42], "test": [7]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked[self.path] += 1
        content, habit = self.server.files.get(self.path), self.server.habit(self.server.asked[self.path])
        if content is None or habit == "busy":
            return self.send_error(404 if content is None else 503)
        if habit == "hang up":
            return None
        start = 0 if habit == "ignore range" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.resumed += start > 0
        body = content[start:]
        half = body[: len(body) // 2]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(half if habit == "cut" else body)))
        self.end_headers()
        self.wfile.write(half if habit in ("cut", "drop") else body)

    def log_message(self, *_):
        pass


def archive(url, members):
    content = io.BytesIO()
    if url.endswith(".zip"):
        with zipfile.ZipFile(content, "w") as zipped:
            for name, text in members.items():
                zipped.writestr(name, text)
    else:
        with tarfile.open(fileobj=content, mode="w:gz") as tar:
            for name, text in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
    return content.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(fetching, "FIRST_WAIT_SECONDS", 0)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.photo = write_photo(tmp_path / "photo.jpg", size=(400, 300)).read_bytes()
    server.files, server.asked, server.resumed, server.habit = {}, Counter(), 0, lambda _: "whole"
    server.url, archives = f"http://127.0.0.1:{server.server_port}", {}
    for splits in DATASETS.values():
        for split, source in splits.items():
            rows = [
                {"question_id": number, "image_id": key, "question": "What?"} for number, key in enumerate(IDS[split])
            ]
            server.files |= {COCO + source.image_name(key): server.photo for key in IDS[split]}
            for name, url in source.files.items():
                hostile = {"../escaped.json": "", str(tmp_path / "escaped.json"): ""}
                archives[url] = archives.get(url, hostile) | {f"../{name}": json.dumps(rows)}
    server.files |= {url.removeprefix("https:/"): archive(url, members) for url, members in archives.items()}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def images_in(folder):
    return {path.relative_to(folder / "images").as_posix(): path.read_bytes() for path in folder.glob("images/*/*")}


@pytest.mark.parametrize(
    ("dataset", "files", "image"),
    [
        ("okvqa", 4, "val2014/COCO_val2014_000000000042.jpg"),
        ("aokvqa", 3, "val2017/000000000042.jpg"),
        ("vqav2", 5, "test2015/COCO_test2015_000000000007.jpg"),
    ],
)
@pytest.mark.parametrize("habits", [["hang up", "drop", "busy", "drop"], ["cut", "drop", "ignore range"]])
def test_every_file_arrives_whole_and_only_inside_the_folder(server, tmp_path, dataset, files, image, habits):
    server.habit, folder = lambda number: [*habits, "whole"][min(number - 1, len(habits))], tmp_path / "data"
    result = download(dataset, folder, mirror=server.url)
    count = 3 if dataset == "okvqa" else 4
    assert (len(result["files"]), result["downloaded"], result["failed"]) == (files, count, [])
    assert list(images_in(folder).values()) == [server.photo] * count and image in images_in(folder)
    assert all(json.loads(path.read_text()) for path in folder.glob("*.json")) and (server.resumed or "cut" in habits)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "photo.jpg"] and not list(
        folder.rglob("escaped*")
    )

    server.asked.clear()
    assert download(dataset, folder, mirror=server.url)["cached"] == count and not server.asked


def test_a_bad_image_is_reported_and_fetched_by_the_next_run(server, tmp_path):
    absent, cut = (COCO + DATASETS["okvqa"]["train"].image_name(key) for key in (9, 25))
    del server.files[absent]
    server.files[cut] = server.photo[:5000]
    result = download("okvqa", tmp_path / "data", splits=["train"], mirror=server.url)
    assert ["404" in failure["reason"] for failure in result["failed"]] == [True, False]
    assert not list((tmp_path / "data").rglob("*.jpg"))
    server.files |= {absent: server.photo, cut: server.photo}
    assert download("okvqa", tmp_path / "data", splits=["train"], mirror=server.url)["downloaded"] == 2


def test_a_server_that_never_answers_gives_one_error(server, tmp_path):
    server.habit = lambda _: "hang up"
    with pytest.raises(LookonceError, match=r"questions\.json\.zip: the connection failed\. Check the network"):
        download("okvqa", tmp_path / "data", mirror=server.url)
