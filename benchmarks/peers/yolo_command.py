"""Ultralytics' `yolo` command, on every core."""

import shutil
from importlib import util
from pathlib import Path

from ultralytics.cfg import entrypoint
from ultralytics.utils import USER_CONFIG_DIR, torch_utils

from common.threads import cpu_cores


def provide_font() -> None:
    """Ultralytics downloads this one unless it is there."""
    matplotlib = util.find_spec("matplotlib")
    assert matplotlib and matplotlib.origin
    if not (USER_CONFIG_DIR / "Arial.ttf").exists():
        shutil.copy(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", USER_CONFIG_DIR / "Arial.ttf")


if __name__ == "__main__":
    provide_font()
    torch_utils.NUM_THREADS = cpu_cores()  # Left alone, it gives torch one core fewer than there are.
    entrypoint()
