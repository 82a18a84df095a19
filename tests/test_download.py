import hashlib
import io
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

from common.data.download import Archive, set_up, unpack
from common.errors import UserError
from tests.helpers import ROOT


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


CONTENT = np.random.default_rng(0).bytes(400_000)
BODY = zipped({"set/a.bin": CONTENT})


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves BODY on loopback, and hangs up half way through its first answer."""
    monkeypatch.setenv("OVERFLIGHT_CACHE", str(tmp_path / "cache"))
    starts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if self.path == "/ranges" else 0
            starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(BODY) - start)
            self.end_headers()
            self.wfile.write(BODY[start : 200_000 if len(starts) == 1 else None])

    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}", starts
        running.shutdown()


@pytest.mark.parametrize("path", ["/ranges", "/no-ranges"])
def test_a_broken_download_goes_on(server, tmp_path, path):
    url, starts = server
    archives = [Archive(url + path, "set.zip", hashlib.md5(BODY).hexdigest())]
    with pytest.raises(UserError, match="again to resume"):
        set_up(archives, [], tmp_path / "data")
    set_up(archives, [], tmp_path / "data")
    assert (tmp_path / "data/set/a.bin").read_bytes() == CONTENT
    assert (starts[1] > 100_000) == (path == "/ranges")


def test_a_wrong_checksum_unpacks_nothing(server, tmp_path):
    url, starts = server
    starts.append(0)
    (tmp_path / "given.zip").write_bytes(BODY)
    for given in ([], [tmp_path / "given.zip"]):
        with pytest.raises(UserError, match="checksum"):
            set_up([Archive(url, "set.zip", "0" * 32)], given, tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("name", ["../escape", "/absolute", "a\\..\\..\\escape", "C:/escape"])
def test_paths_that_leave_the_folder(tmp_path, name):
    (tmp_path / "bad.zip").write_bytes(zipped({name: "x"}))
    with pytest.raises(UserError, match="outside its folder"):
        unpack(tmp_path / "bad.zip", tmp_path / "out")


def test_links_are_refused(tmp_path):
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    with tarfile.open(tmp_path / "bad.tar", "w") as archive:
        archive.addfile(link)
    with pytest.raises(UserError, match="links"):
        unpack(tmp_path / "bad.tar", tmp_path / "out")


@pytest.mark.parametrize(("task", "folder"), [("detection", "cadot"), ("road_segmentation", "roads")])
def test_setup_scripts_take_an_archive(tmp_path, task, folder):
    (tmp_path / "my set.zip").write_bytes(BODY)
    environment = os.environ | {
        "VIRTUAL_ENV": sys.prefix,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    subprocess.run(
        ["bash", ROOT / task / "setup.sh", "--archive", "my set.zip"], cwd=tmp_path, env=environment, check=True
    )
    assert (tmp_path / "data" / folder / "set/a.bin").read_bytes() == CONTENT


def test_a_set_behind_a_login_says_so(refusal, tmp_path):
    assert "--archive" in refusal("road_segmentation", "setup", "--out", tmp_path / "roads")
