"""Ultralytics' trainer, as it comes or at its best. It writes each epoch's speed, and its validation boxes."""

import json
import sys
import time
from pathlib import Path

import torch
from ultralytics import YOLO

from benchmarks.peers.yolo_command import provide_font


def main(model: str, data: str, epochs: str, device: str, out: str, tuned: str = "") -> None:
    provide_font()
    starts: list[float] = []
    speeds: list[float] = []
    network = YOLO(f"{model}.yaml")
    network.add_callback("on_train_epoch_start", lambda _: starts.append(time.monotonic()))
    network.add_callback(
        "on_train_epoch_end", lambda run: speeds.append(len(run.train_loader.dataset) / (time.monotonic() - starts[-1]))
    )
    if tuned:  # Left alone, it gives torch one core fewer than there are.
        network.add_callback("on_train_start", lambda _: torch.set_num_threads(int(tuned)))
    options = {"imgsz": 512, "batch": 16, "cache": "ram" if tuned else False, "project": out, "name": "ultralytics"}
    network.train(data=data, epochs=int(epochs), device=device, **options)
    results = network.predict(Path(data).parent / "images/val", imgsz=512, conf=0.001, max_det=1000, stream=True)
    boxes = {Path(result.path).name: result.boxes.data.tolist() for result in results}
    Path(out, "ultralytics.json").write_text(json.dumps({"speeds": speeds, "boxes": boxes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
