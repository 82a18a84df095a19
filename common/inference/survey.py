"""Before predicting: find the inputs, check that the model can take each, and name the results."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from common import team
from common.card import ModelCard
from common.data.imagery import Scene
from common.errors import UserError
from common.files import IMAGE_SUFFIXES, find_files
from common.geo import Grid
from common.inference.predictor import open_scene, resampling_factor
from common.settings.running import PredictSettings
from common.threads import cpu_cores, ordered_map

_FILE_SUFFIXES = {*IMAGE_SUFFIXES, ".json", ".csv", ".gpkg", ".geojson", ".shp", ".kml", ".txt", ".xlsx", ".parquet"}


@dataclass
class Input:
    path: Path
    name: Path
    """Its path within the input folder."""
    grid: Grid
    result: Path
    overlay: Path | None


@dataclass
class Survey:
    inputs: list[Input]
    out: Path
    to_folder: bool
    work: float
    """The pixels that the network will see."""

    @property
    def mine(self) -> Sequence[Input]:
        return team.mine(self.inputs)

    def refuse_overwriting(self, targets: Iterable[Path]) -> None:
        sources = {os.path.realpath(item.path) for item in self.inputs}
        for target in targets:
            if os.path.realpath(target) in sources:
                raise UserError(f"A result would overwrite the input {target}. Choose another --out.")

    def summary(self, name: str) -> Path:
        """Where a table about all the inputs goes."""
        if not self.to_folder:
            return self.out.with_name(f"{self.out.stem}_{name}.csv")
        taken = any(item.result == self.out / f"{name}.csv" for item in self.inputs)
        return self.summary(f"_{name}") if taken else self.out / f"{name}.csv"

    def progress_bar(self) -> tqdm:
        total = sum(item.grid.width * item.grid.height for item in self.mine)
        layout = "{l_bar}{bar}| {elapsed}<{remaining}, {rate_fmt}"
        # Shares of a scene add up to a hair more than the whole.
        return tqdm(desc="predicting", total=total + 1, unit="px", unit_scale=True, leave=False, bar_format=layout)


def survey(
    settings: PredictSettings, card: ModelCard, formats: Sequence[str], default: Callable[[Grid], str]
) -> Survey:
    """`default` gives the extension of a scene's result in a folder."""
    source, out = settings.input, settings.out
    to_folder = out.is_dir() or out.suffix.lower() not in _FILE_SUFFIXES
    if not to_folder and out.suffix.lower() not in formats:
        raise UserError(f"--out cannot be a {out.suffix} file. Use one of {', '.join(formats)}, or a folder.")
    paths = team.from_leader(lambda: find_inputs(source, out if to_folder else out.parent / "overlays"))
    names = [path.relative_to(source) if source.is_dir() else Path(path.name) for path in paths]
    stems = Counter(name.with_suffix("") for name in names)
    inputs, work = [], 0.0
    resampled: Counter[tuple[str, str]] = Counter()

    def look(path: Path) -> tuple[Scene, float, bool]:
        with open_scene(path, card, settings) as scene:
            return scene, resampling_factor(scene, card, settings), scene.has_control_points

    looks = ordered_map(look, paths, cpu_cores())
    for path, name, (scene, factor, has_control_points) in zip(paths, names, looks, strict=True):
        if has_control_points and not scene.grid.georeferenced:
            print(f"{path} is placed only by control points, so its result is in pixels. Warp it first to get a map.")
        if factor != 1 and scene.pixel_size:
            resampled[f"{scene.pixel_size:.2g}", f"{scene.pixel_size / factor:.2g}"] += 1
        work += scene.grid.width * scene.grid.height * (factor * card.zoom) ** 2 * (8 if settings.tta else 1)
        stem = name.with_suffix("") if stems[name.with_suffix("")] == 1 else name  # Keeps a.jpg apart from a.png.
        overlay = None
        if to_folder if settings.overlays is None else settings.overlays:
            overlay = (out if to_folder else out.parent) / "overlays" / f"{stem}.jpg"
        inputs.append(
            Input(path, name, scene.grid, out / f"{stem}{default(scene.grid)}" if to_folder else out, overlay)
        )
    plan = Survey(inputs, out, to_folder, work / team.size())
    plan.refuse_overwriting(target for item in inputs for target in (item.result, item.overlay) if target)
    for (own, trained), count in resampled.items():
        print(
            f"Resampling {count} scene(s) from {own} m to the model's {trained} m a pixel; "
            "--no-resample turns this off."
        )
    if not (card.pixel_size or card.input_size) and any(item.grid.georeferenced for item in inputs):
        print("The model does not know the pixel size of its training images, so scenes are used as they are.")
    return plan


def find_inputs(source: Path, results: Path) -> list[Path]:
    if not source.exists():
        raise UserError(f"There is no file or folder {source}.")
    if not source.is_dir():
        return [source]
    if source.resolve() == results.resolve():
        raise UserError(f"The results would mix with the inputs in {source}. Choose another --out.")
    paths = find_files(source)
    if results.resolve().is_relative_to(source.resolve()):
        earlier = source / results.resolve().relative_to(source.resolve())
        paths = [path for path in paths if not path.is_relative_to(earlier)]
    if not paths:
        raise UserError(f"{source} holds no images ({', '.join(sorted(IMAGE_SUFFIXES))}).")
    return paths
