import os

import pytest
from filelock import FileLock
from hypothesis import settings

from tests.helpers import overflight

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["OVERFLIGHT_CACHE"] = str(_shared(tmp_path_factory) / "cache")


def _shared(factory):
    """One folder for all of pytest's workers."""
    return factory.getbasetemp().parent if "PYTEST_XDIST_WORKER" in os.environ else factory.getbasetemp()


@pytest.fixture
def refusal(capsys):
    """Run a command that must end as a user's mistake, and return its one line."""

    def run(*words):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            overflight(*words)
        assert stop.value.code == 2
        message = capsys.readouterr().err.rpartition("error: ")[2].strip()
        assert message and "\n" not in message
        return message

    return run


def _train(factory, task, *flags):
    out = _shared(factory) / "trained" / task
    with FileLock(_shared(factory) / f"{task}.lock"):
        if not out.exists():
            overflight(task, "train", "--config", f"configs/demo/{task}.yaml", "--device", "cpu", "--out", out, *flags)
    return out


@pytest.fixture(scope="session")
def detector(tmp_path_factory, private_cache):
    flags = "--data", "generated:60", "--epochs", 9, "--validate-every", 9, "--batch-size", 8, "--max-minutes", "none"
    return _train(tmp_path_factory, "detection", *flags)


@pytest.fixture(scope="session")
def land_cover(tmp_path_factory, private_cache):
    return _train(
        tmp_path_factory,
        "segmentation",
        "--data",
        "generated:30",
        "--epochs",
        6,
        "--crops-per-epoch",
        240,
        "--validate-every",
        6,
        "--crop-size",
        64,
    )


@pytest.fixture(scope="session")
def roads(tmp_path_factory, private_cache):
    return _train(tmp_path_factory, "road_segmentation", "--data", "generated:20", "--epochs", 4, "--crop-size", 64)


@pytest.fixture(scope="session")
def classifier(tmp_path_factory, private_cache):
    return _train(tmp_path_factory, "sar_classification", "--data", "generated:400", "--epochs", 6)


@pytest.fixture(scope="session")
def yolov1(tmp_path_factory, private_cache):
    flags = "--input-img-h", 128, "--input-img-w", 96, "--grid", 8, "--max-minutes", "none", "--validate-every", 20
    return _train(tmp_path_factory, "yolov1", "--data", "generated:40", "--epochs", 20, "--batch-size", 4, *flags)
