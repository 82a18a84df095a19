"""Painting aerial-looking scenes with their labels: fields, woods, water, roads, buildings, vehicles and pools."""

from dataclasses import dataclass

import cv2
import numpy as np

COVER = ("background", "building", "woodland", "water", "road")
OBJECTS = ("building", "vehicle", "pool")
_ROOFS = ((178, 92, 70), (150, 80, 64), (196, 190, 182), (205, 140, 104))
_PAINTS = ((240, 240, 240), (200, 36, 36), (36, 70, 190), (236, 200, 50))


@dataclass
class Painted:
    pixels: np.ndarray
    cover: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def paint(rng: np.random.Generator, width: int, height: int) -> Painted:
    painter = _Painter(rng, width, height)
    painter.ground()
    roads = [painter.road(index % 2 == 0) for index in range(max(2, round((width + height) / 330)))]
    chips = width * height / 256**2
    for _ in range(round(40 * chips)):
        painter.building()
    for _ in range(round(6 * chips)):
        painter.pool()
    for road in roads:
        for _ in range(round(3.5 * chips / len(roads) * 2)):
            painter.vehicle(road)
    grain = rng.integers(-7, 8, (height, width, 1), np.int16)
    pixels = (cv2.GaussianBlur(painter.pixels, (3, 3), 0.6) + grain).clip(0, 255).astype(np.uint8)
    return Painted(
        pixels, painter.cover, np.array(painter.boxes, np.float64).reshape(-1, 4), np.array(painter.labels, np.int64)
    )


class _Painter:
    def __init__(self, rng: np.random.Generator, width: int, height: int) -> None:
        self.rng, self.size = rng, np.array([width, height])
        self.pixels = np.zeros((height, width, 3), np.uint8)
        self.cover = np.zeros((height, width), np.uint8)
        self.taken = np.zeros((height, width), bool)
        self.boxes: list[tuple[int, int, int, int]] = []
        self.labels: list[int] = []

    def ground(self) -> None:
        dryness = (0.5 + 0.35 * self._field(90)).clip(0, 1)[..., None]
        colours = (104, 134, 76) + (62, 22, 36) * dryness + 4 * self._field(6)[..., None]
        relief = self._field(130) + 0.12 * self._field(20)
        woods, water = relief > 0.75, relief < -1.1
        colours[woods] = (46, 82, 48) + 11 * self._field(4)[woods][:, None]
        colours[water] = (42, 76, 104) + 2 * self._field(12)[water][:, None]
        self.pixels[:] = colours.clip(0, 255)
        self.cover[woods], self.cover[water] = COVER.index("woodland"), COVER.index("water")

    def road(self, across: bool) -> np.ndarray:
        """Paint a gently bending road from edge to edge, and return its centre line."""
        length, breadth = self.size if across else self.size[::-1]
        along = np.linspace(-8, length + 8, 60)
        start, end = self.rng.uniform(0.05, 0.95) * breadth + self.rng.uniform(-50, 50, 2)
        aside = np.linspace(start, end, 60) + 14 * np.sin(along / 90 + self.rng.uniform(0, 6))
        line = np.column_stack([along, aside] if across else [aside, along])
        points, thickness = [line.round().astype(np.int32)], int(self.rng.integers(14, 21))
        grey = int(self.rng.integers(84, 112))
        cv2.polylines(self.pixels, points, False, (grey, grey, grey + 4), thickness)
        cv2.polylines(self.pixels, points, False, (grey + 45,) * 3, 1)
        cv2.polylines(self.cover, points, False, COVER.index("road"), thickness)
        return line

    def building(self) -> None:
        centre, sides = self.rng.random(2) * self.size, self.rng.uniform((24, 18), (52, 34))
        angle = self.rng.choice([0, 90]) + self.rng.normal(0, 12)
        corners = self._claim("building", centre, sides, angle, "background")
        if corners is not None:
            roof = np.array(_ROOFS[self.rng.integers(len(_ROOFS))]) + self.rng.integers(-12, 13)
            cv2.fillConvexPoly(self.pixels, corners + 3, (44, 52, 44))
            cv2.fillConvexPoly(self.pixels, corners, roof.tolist())
            shaded = np.array([(corners[0] + corners[1]) // 2, corners[1], corners[2], (corners[2] + corners[3]) // 2])
            cv2.fillConvexPoly(self.pixels, shaded, (roof * 0.8).tolist())
            cv2.fillConvexPoly(self.cover, corners, COVER.index("building"))

    def pool(self) -> None:
        centre, sides = self.rng.random(2) * self.size, self.rng.uniform((18, 12), (28, 17))
        corners = self._claim("pool", centre, sides, self.rng.choice([0, 90]), "background")
        if corners is not None:
            cv2.fillConvexPoly(self.pixels, corners, (70, int(self.rng.integers(185, 215)), 226))
            cv2.polylines(self.pixels, [corners], True, (228, 224, 212), 1)

    def vehicle(self, road: np.ndarray) -> None:
        step = self.rng.integers(len(road) - 1)
        heading = road[step + 1] - road[step]
        centre = road[step] + self.rng.choice([-3, 3]) * heading[::-1] * (1, -1) / np.hypot(*heading)
        angle = np.degrees(np.arctan2(heading[1], heading[0]))
        corners = self._claim("vehicle", centre, self.rng.uniform((15, 7), (19, 8)), angle, None)
        if corners is not None:
            cv2.fillConvexPoly(self.pixels, corners, _PAINTS[self.rng.integers(len(_PAINTS))])
            cv2.fillConvexPoly(self.pixels, _rectangle(centre, np.array([3, 5]), angle), (40, 48, 58))

    def _claim(
        self, name: str, centre: np.ndarray, sides: np.ndarray, angle: float, on: str | None
    ) -> np.ndarray | None:
        """Label a new object and return its corners, unless its place is taken or is the wrong ground."""
        corners = _rectangle(centre, sides, angle)
        (left, top), (right, bottom) = corners.min(0), corners.max(0) + 1
        around = slice(max(top - 4, 0), bottom + 4), slice(max(left - 4, 0), right + 4)
        if min(left, top) < 0 or right > self.size[0] or bottom > self.size[1] or self.taken[around].any():
            return None
        if on and (self.cover[around] != COVER.index(on)).any():
            return None
        self.taken[top:bottom, left:right] = True
        self.boxes.append((left, top, right, bottom))
        self.labels.append(OBJECTS.index(name))
        return corners

    def _field(self, grain: int) -> np.ndarray:
        """Smooth noise with bumps about `grain` pixels wide."""
        coarse = self.rng.standard_normal((self.size[::-1] // grain + 2).tolist(), np.float32)
        field: np.ndarray = cv2.resize(coarse, self.size.tolist(), interpolation=cv2.INTER_CUBIC)
        return field


def _rectangle(centre: np.ndarray, sides: np.ndarray, angle: float) -> np.ndarray:
    corners: np.ndarray = cv2.boxPoints((centre.tolist(), sides.tolist(), float(angle))).round().astype(np.int32)
    return corners
