"""Boxes as `[N, 4]` arrays of left, top, right and bottom, in pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Detections:
    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    """Positions in the model's list of classes."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, selection: np.ndarray) -> "Detections":
        return Detections(self.boxes[selection], self.scores[selection], self.labels[selection])

    def with_boxes(self, boxes: np.ndarray) -> "Detections":
        return Detections(boxes, self.scores, self.labels)

    @staticmethod
    def concatenate(parts: Sequence["Detections"]) -> "Detections":
        return Detections(
            np.concatenate([np.empty((0, 4)), *(part.boxes for part in parts)]),
            np.concatenate([np.empty(0), *(part.scores for part in parts)]),
            np.concatenate([np.empty(0, np.int64), *(part.labels for part in parts)]),
        )


def from_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], 1)


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2], sizes(boxes)], 1)


def from_centred(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)


def to_centred(boxes: np.ndarray) -> np.ndarray:
    return np.concatenate([centres(boxes), sizes(boxes)], 1)


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def areas(boxes: np.ndarray) -> np.ndarray:
    sides = sizes(boxes).clip(min=0)
    return sides[..., 0] * sides[..., 1]


def intersect(first: np.ndarray, second: np.ndarray | Sequence[float]) -> np.ndarray:
    """The shared part of boxes, with broadcasting. It has no area where they are apart."""
    second = np.asarray(second)
    corners = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate(corners, -1)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = areas(intersect(first, second))
    return shared / np.maximum(areas(first) + areas(second) - shared, 1e-12)


def transform(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Boxes under a `[2, 3]` affine map that keeps them upright: shifts, scales, flips and quarter turns."""
    corners = boxes.reshape(-1, 2, 2) @ matrix[:2, :2].T + matrix[:2, 2]
    return np.concatenate([corners.min(1), corners.max(1)], 1)


def suppress(found: Detections, iou_limit: float) -> Detections:
    """Non-maximum suppression within each class, best first."""
    kept = [np.empty(0, np.int64)]
    for label in np.unique(found.labels):
        members = np.flatnonzero(found.labels == label)
        # OpenCV's, because importing torchvision takes longer than predicting a small scene.
        chosen = cv2.dnn.NMSBoxes(to_xywh(found.boxes[members]).tolist(), found.scores[members].tolist(), 0, iou_limit)
        kept.append(members[np.asarray(chosen, np.int64).ravel()])
    order = np.concatenate(kept)
    return found[order[np.argsort(-found.scores[order], kind="stable")]]


def fuse(opinions: Sequence[Detections], iou_limit: float) -> Detections:
    """Weighted box fusion: boxes that agree are averaged by score, and one that few opinions share scores low."""
    if len(opinions) == 1:
        return opinions[0]
    found = Detections.concatenate(opinions)
    source = np.repeat(np.arange(len(opinions)), [len(opinion) for opinion in opinions])
    leaders = suppress(found, iou_limit)
    fused = []
    for label in np.unique(leaders.labels):
        heads, members = leaders[leaders.labels == label], np.flatnonzero(found.labels == label)
        boxes, scores = found.boxes[members], found.scores[members]
        # Each box joins the best leader that suppressed it; slices keep the table of overlaps small.
        parts = np.array_split(boxes, len(boxes) // 512 + 1)
        group = np.concatenate([(iou(part[:, None], heads.boxes) > iou_limit - 1e-4).argmax(1) for part in parts])
        sums, votes = np.zeros((len(heads), 4)), np.zeros((len(heads), len(opinions)))
        np.add.at(sums, group, boxes * scores[:, None])
        np.maximum.at(votes, (group, source[members]), scores)
        weights = np.bincount(group, scores, len(heads))
        fused.append(Detections(sums / weights.clip(min=1e-12)[:, None], votes.mean(1), heads.labels)[weights > 0])
    return Detections.concatenate(fused)
