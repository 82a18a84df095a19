import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pyogrio
import pytest
from playwright.sync_api import expect, sync_playwright

import overflight as api
from tests.helpers import overflight, read_band

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")
expect.set_options(timeout=90_000)


@pytest.fixture
def address(detector, land_cover):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = "demo", "--checkpoint", detector / "best.pt", land_cover / "best.pt", "--port", port, "--max-upload-mb", 2
    with subprocess.Popen([sys.executable, "-m", "overflight", *map(str, words), "--backend", "torch"]) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if server.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def test_upload_slide_and_download(address, detector, land_cover, tmp_path):
    scene = tmp_path / "my scene.tif"
    overflight("generate", scene, "--width", 640, "--height", 480)
    (tmp_path / "large.tif").write_bytes(bytes(3 << 20))
    (tmp_path / "broken.tif").write_text("not an image")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page = browser.new_page(viewport={"width": 1300, "height": 1000})
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        summary = page.locator("#summary")

        def upload(path):
            page.goto(address)
            expect(summary).to_contain_text("vehicle")
            page.locator("input[type=file]").first.set_input_files(path)

        def download():
            with page.expect_download() as started:
                page.locator("#result a[download]").click()
            started.value.save_as(target := tmp_path / started.value.suggested_filename)
            return target

        upload(tmp_path / "large.tif")
        expect(page.get_by_text("size").first).to_be_visible()
        upload(tmp_path / "broken.tif")
        expect(summary).to_contain_text("broken.tif is damaged")

        upload(scene)
        expect(summary).to_contain_text("objects")
        slider = page.get_by_role("spinbutton")
        slider.fill("1")
        expect(summary.locator("tr", has_text="vehicle").locator("td").last).to_have_text("0")
        slider.fill("0.3")
        found = api.load(detector / "best.pt", conf=0.3, backend="torch").predict(scene)
        expect(summary.locator("tr", has_text="vehicle").locator("td").last).to_have_text(
            str((found.labels == 1).sum())
        )
        expect(page.locator(".image-container img")).to_have_count(3)
        assert pyogrio.read_info(download())["features"] == len(found) > 0
        page.screenshot(path=tmp_path / "boxes.png")

        page.get_by_label("Model").click()
        page.get_by_role("option").last.click()
        expect(summary).to_contain_text("woodland")
        expect(slider).to_have_value("0")
        expect(page.locator("#result")).to_contain_text("classes")
        page.wait_for_timeout(1500)
        np.testing.assert_array_equal(
            read_band(download()), api.load(land_cover / "best.pt", backend="torch").predict(scene)
        )
        page.screenshot(path=tmp_path / "mask.png")
        browser.close()
