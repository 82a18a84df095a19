"""Being killed, a full disk, hostile files, and the network."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
import rasterio
import torch

from common import cache
from common.checkpoint import load_checkpoint
from common.data.painter import COVER, paint
from common.errors import UserError, require
from common.files import read_json, read_yaml
from common.training.memory import PROBE_BATCH, batch_that_fits, step_bytes
from overflight import load
from tests.helpers import (
    BRIEF,
    ROOT,
    TINY,
    TINY_DETECTOR,
    UTM,
    coco_set,
    metrics,
    noise,
    overflight,
    save_image,
    save_raster,
    table,
)
from tests.test_loop import CPU, Line, train

VERSION_1 = ROOT / "tests/fixtures/version_1.pt"
SMALL = (
    "segmentation",
    "train",
    "--config",
    "configs/demo/segmentation.yaml",
    "--data",
    "generated:2",
    "--unet-width",
    2,
)
SMALL += "--crop-size", 32, "--crops-per-epoch", 4, "--batch-size", 2, "--device", "cpu", "--max-minutes", "none"


def test_a_version_1_checkpoint_always_loads():
    """It was trained on generated scenes, to tell their roads."""
    scene, model = paint(np.random.default_rng(5), 256, 256), load(VERSION_1, backend="torch")
    assert model.card.format_version == 1 and model.card.names == ["background", "road"]
    found, true = model.predict(scene.pixels) == 1, scene.cover == COVER.index("road")
    assert (found & true).sum() / (found | true).sum() > 0.6


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, number):
    words = *SMALL, "--epochs", 6, "--validate-every", 3
    overflight(*words, "--out", tmp_path / "whole")
    command = [sys.executable, "-m", "overflight", *map(str, words), "--out", tmp_path / "run"]
    restore = lambda: signal.signal(signal.SIGINT, signal.default_int_handler)  # noqa: E731  A background shell ignores it.
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        # In the middle of writing a file, after the first epoch.
        while not ((tmp_path / "run/last.pt").exists() and any((tmp_path / "run").glob(".unfinished-*"))):
            assert process.poll() is None
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode in (-number, 128 + number)
    overflight("segmentation", "train", "--resume", "--out", tmp_path / "run")
    whole, resumed = (load_checkpoint(tmp_path / name / "last.pt").weights for name in ("whole", "run"))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert metrics(tmp_path / "run") == metrics(tmp_path / "whole") and not list(
        (tmp_path / "run").glob(".unfinished-*")
    )


@contextmanager
def limited(kind, amount):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (amount, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, refusal):
    overflight(*SMALL, "--epochs", 1, "--out", tmp_path)
    with limited(resource.RLIMIT_FSIZE, 50_000):
        assert "no room" in refusal("segmentation", "train", "--resume", "--epochs", 2, "--out", tmp_path)
    assert len(load_checkpoint(tmp_path / "last.pt").training["history"]) == 1 and load_checkpoint(tmp_path / "best.pt")
    overflight("segmentation", "train", "--resume", "--epochs", 2, "--out", tmp_path)
    assert len(table(tmp_path / "results.csv")) == 2


@pytest.mark.parametrize("name", ["map.tif", "map.png", "map.gpkg", "map.geojson"])
def test_a_full_disk_leaves_no_broken_map(tmp_path, refusal, name):
    scene = save_raster(tmp_path / "in/scene.tif", noise(64, 64).repeat(8, 0).repeat(8, 1))
    words = (
        "road_segmentation",
        "predict",
        "--checkpoint",
        VERSION_1,
        "--input",
        scene,
        "--no-resample",
        "--backend",
        "torch",
    )
    overflight(*words, "--out", tmp_path / "out" / name)
    before = (tmp_path / "out" / name).read_bytes()
    for room in (len(before) // 4, len(before) - 1):
        with limited(resource.RLIMIT_FSIZE, room):
            assert "disk" in refusal(*words, "--out", tmp_path / "out" / name)
        assert (tmp_path / "out" / name).read_bytes() == before and not list((tmp_path / "out").glob(".unfinished*"))


def test_the_cache_is_filled_once_and_never_left_half_full():
    calls = []

    def write(folder):
        calls.append(list(folder.iterdir()))
        time.sleep(0.05)
        (folder / "whole").touch()

    with pytest.raises(OSError, match="full"):
        cache.cached_folder(
            "trial", "key", lambda folder: ((folder / "half").touch(), (_ for _ in ()).throw(OSError("full")))
        )
    (cache.cache_folder("trial") / "key.unfinished").mkdir()
    (cache.cache_folder("trial") / "key.unfinished/left by a kill").touch()
    threads = [threading.Thread(target=cache.cached_folder, args=("trial", "key", write)) for _ in range(3)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert calls == [[]] and [path.name for path in (cache.cache_folder("trial") / "key").glob("[!.]*")] == ["whole"]


def test_an_edit_that_keeps_size_and_date_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)
    (file := tmp_path / "a").write_bytes(b"1")
    first, stamp = cache.content_key([file], ""), file.stat()
    time.sleep(0.02)
    file.write_bytes(b"2")
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert cache.content_key([file], "") != first


def test_a_loss_that_turns_bad_keeps_the_last_good_checkpoint(tmp_path):
    class Failing(Line):
        passes = 0

        def loss(self, outputs, targets):
            self.passes += 1
            return super().loss(outputs, targets) * (float("nan") if self.passes > 25 else 1)

    with pytest.raises(UserError, match="diverged in epoch 3"):
        train(tmp_path, Failing)
    last = load_checkpoint(tmp_path / "last.pt")
    assert len(last.training["history"]) == 2 and last.weights["weight"].isfinite().all()


@pytest.mark.parametrize(("field", "value"), [("task", "os"), ("model", "hf-hub:someone/model"), ("model", "../../x")])
def test_a_checkpoint_cannot_name_what_is_imported_or_fetched(tmp_path, field, value):
    content = torch.load(VERSION_1, weights_only=True)
    content["card"][field] = value
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(UserError, match=r"model card|no model"):
        load(tmp_path / "a.pt", backend="torch")


def test_a_torchscript_file_is_read_and_never_run(tmp_path):
    overflight("export", "--checkpoint", VERSION_1, "--format", "torchscript", "--out", tmp_path / "a.torchscript")
    with (
        zipfile.ZipFile(tmp_path / "a.torchscript") as source,
        zipfile.ZipFile(tmp_path / "b.torchscript", "w") as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, b"not a program" if name.endswith((".py", ".pkl")) else source.read(name))
    found = (load(path, backend="torch").predict(noise(96, 96)) for path in (VERSION_1, tmp_path / "b.torchscript"))
    np.testing.assert_array_equal(*found)


@pytest.fixture
def listener():
    """A port of our own on loopback, which nothing may call."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_users_file_cannot_send_gdal_to_the_network(tmp_path, refusal, listener):
    band = '<VRTRasterBand dataType="Byte" band="1"><SimpleSource>'
    band += "<SourceFilename>{}</SourceFilename></SimpleSource></VRTRasterBand>"
    mosaic = f'<VRTDataset rasterXSize="64" rasterYSize="64">{band}</VRTDataset>'
    service = f"<GDAL_WMTS><GetCapabilitiesUrl>{listener}</GetCapabilitiesUrl></GDAL_WMTS>"
    files = {
        "a.vrt": mosaic.format(f"/vsicurl/{listener}"),
        "b.tif": service,
        "c.tif": mosaic.format(tmp_path / "b.tif"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        assert refusal(
            "road_segmentation",
            "predict",
            "--checkpoint",
            VERSION_1,
            "--input",
            tmp_path / name,
            "--out",
            tmp_path / "out",
        )
    ortho = save_raster(tmp_path / "ortho.tif", noise())
    layer = f'<OGRVRTDataSource><OGRVRTLayer name="a"><SrcDataSource>{listener}</SrcDataSource>'
    layer += "</OGRVRTLayer></OGRVRTDataSource>"
    linked = json.dumps(
        {"type": "FeatureCollection", "crs": {"type": "link", "properties": {"href": listener}}, "features": []}
    )
    for name, text in {"a.gpkg": layer, "a.shp": layer, "a.geojson": layer, "b.geojson": linked}.items():
        (tmp_path / name).write_text(text)
        assert name in refusal(*TINY_DETECTOR, "--data", ortho, "--labels", tmp_path / name, "--out", tmp_path / "run")


OFFLINE = """
import shlex, sys
calls = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        calls.append((event, arguments[1:]))
        raise OSError("blocked")
sys.addaudithook(refuse)
from common.cli import main
for line in sys.argv[1:]:
    main(shlex.split(line))
sys.exit(str(calls) if calls else 0)
"""


def test_nothing_contacts_the_network(tmp_path):
    coco_set(tmp_path / "data")
    lines = [
        " ".join(map(str, TINY_DETECTOR))
        + " --data data --out run --offline.strategy classic --rare-below 1 --offline.classes '{boat: {}}'",
        "detection evaluate --checkpoint run/best.pt --data data --out scored",
        "detection predict --checkpoint run/best.pt --input data/valid --out found",
        f"export --checkpoint '{VERSION_1}' --format onnx --out exported --tile-size 64",
        f"export --checkpoint '{VERSION_1}' --format openvino --out exported",
        "export --checkpoint run/best.pt --format ultralytics --out exported",
    ]
    result = subprocess.run([sys.executable, "-c", OFFLINE, *lines], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    assert len(list((tmp_path / "exported").iterdir())) == 4


def test_what_is_too_large_is_refused_quickly_under_a_memory_cap(tmp_path, refusal):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2 << 30)
    aliases = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    (tmp_path / "laughs.yaml").write_text(f"a0: &a0 [x]\n{aliases}")
    entities = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 9}">' for n in range(12))
    save_image(tmp_path / "voc/a.png", noise())
    (tmp_path / "voc/a.xml").write_text(f'<!DOCTYPE a [<!ENTITY a0 "x">{entities}]><annotation>&a12;</annotation>')
    for name, side in (("chips/a/huge.tif", 100_000), ("chips/b/huge.tif", 100_000), ("vast.tif", 2_000_000)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        blocks = {"tiled": True, "blockxsize": 8192, "blockysize": 8192, "sparse_ok": True, "bigtiff": "yes"}
        rasterio.open(tmp_path / name, "w", "GTiff", side, side, 1, dtype="uint8", **UTM, **blocks).close()
    with zipfile.ZipFile(tmp_path / "bomb.zip", "w") as archive:
        archive.writestr("a", b"")
        archive.filelist[0].file_size = 3 << 30
    out = "--out", tmp_path / "out"
    overflight(*SMALL, "--epochs", 1, "--out", tmp_path / "warm")
    with limited(resource.RLIMIT_AS, psutil.Process().memory_info().vms + (1 << 30)):
        for read, name in ((read_json, "huge.json"), (read_yaml, "laughs.yaml")):
            with pytest.raises(UserError, match=name):
                read(tmp_path / name)
        assert "a.xml" in refusal("convert", tmp_path / "voc", tmp_path / "out", "--to", "coco")
        assert "too large" in refusal("sar_classification", "train", *BRIEF, "--data", tmp_path / "chips", *out)
        assert "side of over" in refusal(
            "road_segmentation", "predict", "--checkpoint", VERSION_1, "--input", tmp_path / "vast.tif", *out
        )
        assert "would expand" in refusal("detection", "setup", "--archive", tmp_path / "bomb.zip", *out)


def test_a_missing_extra_is_named_with_its_install_command():
    with pytest.raises(UserError, match=r'extra "export": pip install "onnx>=.*"openvino'):
        require("not_installed", "export")


def test_the_batch_that_fits_follows_from_what_backward_keeps(tmp_path):
    class Wide(Line):
        batches_per_epoch = 1000

        def __init__(self):
            super().__init__()
            self.network = torch.nn.Sequential(
                torch.nn.Conv2d(1, 1000, 1), torch.nn.Tanh(), torch.nn.Conv2d(1000, 1, 1)
            )

        def augment(self, batch):
            return torch.zeros(PROBE_BATCH, 1, 100, 100), None

    fixed, per_image = step_bytes(Wide(), CPU, "fp16")
    assert 2e7 < per_image < 3e7 and step_bytes(Wide(), CPU, "fp32")[1] == pytest.approx(2 * per_image, rel=0.03)
    assert [batch_that_fits(Wide(), CPU, "fp16", fixed + count * per_image) for count in (15, 17, 10_000)] == [
        8,
        16,
        128,
    ]
    flags = "--data", "generated:2", "--crops-per-epoch", 32, "--batch-size", "auto", "--out", tmp_path
    overflight("detection", "train", "--model", "yolo11n", *TINY, *flags)
    assert read_yaml(tmp_path / "config.yaml")["batch_size"] == 4
    overflight("detection", "train", "--resume", "--batch-size", "auto", "--out", tmp_path)


def test_running_out_of_memory_names_the_setting(tmp_path):
    class Greedy(Line):
        def loss(self, outputs, targets):
            return torch.empty(1 << 50)

    with pytest.raises(UserError, match="--batch-size auto"):
        train(tmp_path, Greedy)


def test_a_cache_entry_that_lost_a_file_is_made_again():
    def write(folder):
        (folder / "part").mkdir()
        (folder / "part/a").write_text("whole")

    (cache.cached_folder("test", "cleaned", write) / "part/a").unlink()
    assert (cache.cached_folder("test", "cleaned", write) / "part/a").read_text() == "whole"
    assert cache.cached_folder("test", "cleaned", pytest.fail).exists()
