"""SAHI's sliced prediction from a file to COCO results."""

import json
import os
import sys
from pathlib import Path

import torch
from PIL import Image
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction


def main(weights: str, scene: str, out: str, device: str, confidence: str, side: str, overlap: str, merge: str) -> None:
    Image.MAX_IMAGE_PIXELS = None
    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=weights, confidence_threshold=float(confidence), device=device, image_size=int(side)
    )
    model.model.overrides["max_det"] = 3000
    # Ultralytics takes threads away at its first prediction; giving them back is SAHI at its best.
    model.model.predict(Image.new("RGB", (64, 64)), device=device, verbose=False)
    torch.set_num_threads(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)
    result = get_sliced_prediction(
        scene,
        model,
        slice_height=int(side),
        slice_width=int(side),
        overlap_height_ratio=float(overlap),
        overlap_width_ratio=float(overlap),
        perform_standard_pred=False,
        postprocess_type=merge,
        postprocess_match_metric="IOU" if merge == "NMS" else "IOS",
        verbose=0,
    )
    Path(out).write_text(json.dumps(result.to_coco_predictions(image_id=0), default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
