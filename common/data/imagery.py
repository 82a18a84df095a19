"""Reading any raster as three or more 8-bit bands, with its georeference and its empty pixels."""

import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from common.data.bands import RGB, choose_bands, find_alpha
from common.data.local import open_local
from common.errors import UserError, first_line
from common.files import read_text
from common.geo import Grid

# The grey that stands for "nothing here" in training and prediction alike.
FILL = 114
# An EXIF orientation as a mirroring, and then quarter turns to the left.
_ORIENTATIONS = {"2": (1, 0), "3": (0, 2), "4": (1, 2), "5": (1, 1), "6": (0, 3), "7": (1, 3), "8": (0, 1)}
_LONGEST_SIDE = 1_000_000
_MOST_WHOLE_VALUES = 3 * 250_000_000
_ROW_CACHE_BYTES = 96 << 20

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


@dataclass(frozen=True)
class Reading:
    """What the user or a model card says about images."""

    bands: tuple[int, ...] = ()
    band_count: int | None = 3
    """How many to take if `bands` does not name them; None for all."""
    stretch: tuple[float, float] | None = None
    pixel_size: float | None = None
    deep_stretch: tuple[tuple[float, float], ...] = ()
    """A model's own stretch, of each band or of all, which 8-bit images do not need."""


ANY_VALUES = Reading(band_count=None, deep_stretch=((0, 1),))
"""Opens any image, for a look at its own values."""


@contextmanager
def readable(name: object) -> Iterator[None]:
    try:
        with rasterio.Env():
            yield
    except RasterioError as error:
        cause = first_line(error.__cause__ or error).replace(f"'{name}' ", "")
        raise UserError(f"{name} is damaged or is not an image ({cause}). Replace or remove it.") from error


def open_raster(path: Path) -> DatasetReader:
    """Open a file. A photo is turned as its EXIF tag says, which is how labelling tools show it."""
    if not path.exists():
        raise UserError(f"There is no file {path}.")
    with readable(path):
        dataset = open_local(path)
        if max(dataset.shape) > _LONGEST_SIDE:
            raise UserError(f"{path} claims a side of over {_LONGEST_SIDE:,} px. Cut it up, or replace it.")
        turned = dataset.driver == "JPEG" and dataset.transform.is_identity
        orientation = _ORIENTATIONS.get(dataset.get_tag_item("EXIF_Orientation")) if turned else None
        if orientation is None:
            return dataset
        with dataset:
            mirror, turns = orientation
            bands = read_whole(dataset)
            return _in_memory(np.rot90(bands[..., ::-1] if mirror else bands, turns, (1, 2)))


def grid_of(dataset: DatasetReader) -> Grid:
    crs = dataset.crs
    # GDAL reads the world file of a JPEG or PNG, but not the .prj that ArcGIS puts beside it.
    beside = Path(f"{dataset.name.rpartition('.')[0]}.prj")
    if not crs and dataset.driver != "MEM" and not dataset.transform.is_identity and beside.is_file():
        with suppress(CRSError):
            crs = CRS.from_wkt(read_text(beside))
    return Grid(dataset.width, dataset.height, crs, dataset.transform)


def read_whole(dataset: DatasetReader) -> np.ndarray:
    if dataset.width * dataset.height * dataset.count > _MOST_WHOLE_VALUES:
        raise UserError(
            f"{dataset.name} is {dataset.width:,} x {dataset.height:,}, too large to be a photo or a chip. "
            "Save it as a GeoTIFF, and use a task that takes scenes."
        )
    bands: np.ndarray = dataset.read()
    return bands


def listed_files() -> Callable[[str], set[str]]:
    """Lists each folder once, which is far faster than asking for ten names beside each of its images."""
    return cache(lambda folder: set(os.listdir(folder or ".")))  # noqa: PTH208


def side_cars(path: Path, listing: Callable[[str], set[str]]) -> list[Path]:
    """The files beside an image that place it or mask it."""
    folder, name = os.path.split(path)
    (stem, _, kind), present = name.rpartition("."), listing(folder)
    return [Path(folder, stem + ending) for ending in _side_car_endings(kind) if stem + ending in present]


@cache
def _side_car_endings(kind: str) -> list[str]:
    """GDAL looks for a world file under several names, in small and in capital letters."""
    own = f".{kind[:1]}{kind[-1:]}w", f".{kind}w", ".wld", ".prj"
    cased = (case(ending) for ending in own for case in (str.lower, str.upper))
    return list(dict.fromkeys([*cased, f".{kind}.aux.xml", f".{kind}.msk"]))


def with_companions(paths: Iterable[Path]) -> Iterator[Path]:
    """Every file that decides what these images hold."""
    listing = listed_files()
    for path in paths:
        yield from (path, *side_cars(path, listing))
        if path.suffix.lower() == ".vrt":
            with open_raster(path) as dataset:
                parts = [part for part in map(Path, dataset.files) if part.resolve() != path.resolve()]
            yield from with_companions(parts)


def _in_memory(bands: np.ndarray, nodata: int | None = None) -> DatasetReader:
    count, height, width = bands.shape
    dataset = rasterio.open(
        "", "w+", driver="MEM", width=width, height=height, count=count, dtype=bands.dtype, nodata=nodata
    )
    dataset.write(bands)
    if count == 4:
        dataset.colorinterp = (*RGB, ColorInterp.alpha)
    return dataset


class Scene:
    """An open image of any size. A lock guards its handle, since GDAL crashes when threads share one."""

    def __init__(self, source: Path | np.ndarray, reading: Reading, nodata: int | None = None) -> None:
        """`nodata` is an array's."""
        self.name = str(source) if isinstance(source, Path) else "The array"
        self._lock = threading.Lock()
        with ExitStack() as stack, readable(self.name):
            # A dataset's own context manager must end on the thread that it began on, and a scene's need not.
            dataset = open_raster(source) if isinstance(source, Path) else _wrap(source, reading, nodata)
            self._dataset = stack.enter_context(closing(dataset))
            self.grid = grid_of(dataset)
            self._given_pixel_size = reading.pixel_size
            self._alpha = find_alpha(dataset, reading.bands)
            self._bands = choose_bands(dataset, self.name, reading.bands, reading.band_count, self._alpha)
            if len({dataset.dtypes[band - 1] for band in self._bands}) > 1:
                raise UserError(f"{self.name} has bands of different types. Choose some of one type with --bands.")
            first = self._bands[0]
            is_palette = dataset.colorinterp[first - 1] == ColorInterp.palette
            self._palette = colour_table(dataset, first) if is_palette else None
            self.grey = len(self._bands) == 1 and not is_palette
            self._stretch = self._choose_stretch(reading)
            flags = dataset.mask_flag_enums[first - 1]
            self._has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
            self.nodata = dataset.nodatavals[first - 1]
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._resources.close()

    @property
    def band_count(self) -> int:
        return len(self._bands)

    @property
    def dtype(self) -> str:
        return "uint8" if self._palette is not None else str(self._dataset.dtypes[self._bands[0] - 1])

    @property
    def may_have_gaps(self) -> bool:
        return self.dtype.startswith("float") or self._has_mask or self._alpha is not None or self.nodata is not None

    @property
    def pixel_size(self) -> float | None:
        return self._given_pixel_size or self.grid.pixel_size

    def read(
        self, window: Window | None = None, shape: tuple[int, int] | None = None, nearest: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """`[H, W, channels]` uint8 pixels, resampled to `shape`, and which of them hold data (None if all do)."""
        values, valid = self.read_values(window, shape, nearest)
        pixels = self._to_bytes(values)
        if valid is not None:
            pixels[~valid] = FILL
        return pixels, valid

    def read_values(
        self, window: Window | None = None, shape: tuple[int, int] | None = None, nearest: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Like `read`, in the file's own units."""
        window = window or Window(0, 0, self.grid.width, self.grid.height)
        shape = shape or (round(window.height), round(window.width))
        resampling = Resampling.bilinear if self._palette is None and not nearest else Resampling.nearest
        with self._lock, readable(self.name):
            dataset = self._dataset
            values = np.empty((*shape, len(self._bands)), dataset.dtypes[self._bands[0] - 1])
            dataset.read(self._bands, out=values.transpose(2, 0, 1), window=window, resampling=resampling)
            masks = []
            if self._has_mask:
                masks.append(dataset.read_masks(self._bands[0], window=window, out_shape=shape) > 0)
            if self._alpha:
                masks.append(dataset.read(self._alpha, window=window, out_shape=shape) > 0)
        planes = values.transpose(2, 0, 1)
        if self.nodata is not None:
            # One band at the nodata value is just a dark or bright pixel.
            masks.append(np.logical_or.reduce([plane != self.nodata for plane in planes]))
        if values.dtype.kind == "f":
            masks += [np.isfinite(plane) for plane in planes]
        valid = np.logical_and.reduce(masks) if masks else None
        if len(self._bands) < 3 and self._palette is None:
            values = values.take(np.resize(range(len(self._bands)), 3), 2)
        return values, None if valid is None or valid.all() else valid

    @property
    def has_control_points(self) -> bool:
        return bool(self._dataset.gcps[0] or self._dataset.rpcs)

    def looks_blank(self) -> bool:
        """Whether the stretch turns nearly all of the data black, or nearly all white."""
        if not self._stretch:
            return False
        pixels, valid = self.read(shape=(16, 16), nearest=True)
        pixels = pixels if valid is None else pixels[valid]
        return bool(pixels.size and max((pixels < 3).mean(), (pixels == 255).mean()) > 0.99)

    def prepare_rows(self, rows: int) -> None:
        """Make windows of this height cheap to read from left to right.

        A file that is stored in whole rows decodes them again for each window once they outgrow GDAL's cache,
        so a very wide one is first copied to a tiled scratch file.
        """
        dataset = self._dataset
        row_bytes = dataset.width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        in_rows = dataset.block_shapes[0][1] == dataset.width and dataset.driver != "MEM"
        if in_rows and row_bytes * min(rows, dataset.height) > _ROW_CACHE_BYTES:
            copy = Path(self._resources.enter_context(tempfile.TemporaryDirectory()), "tiled.tif")
            options = {"tiled": True, "blockysize": 16, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes"}
            with readable(self.name):
                rasterio.shutil.copy(dataset, copy, driver="GTiff", **options)
            self._dataset = self._resources.enter_context(closing(rasterio.open(copy)))

    def _to_bytes(self, values: np.ndarray) -> np.ndarray:
        if self._palette is not None:
            return self._palette[values[..., 0]]
        if not self._stretch:
            return values
        low, high = np.array(self._stretch, np.float32).T
        scaled = values.astype(np.float32)
        with np.errstate(over="ignore"):  # Float files mark nodata with the largest number there is.
            scaled -= low
            scaled *= 255 / (high - low)
        pixels: np.ndarray = np.rint(np.fmin(np.fmax(scaled, 0, scaled), 255, scaled), scaled).astype(np.uint8)
        return pixels

    def _choose_stretch(self, reading: Reading) -> tuple[tuple[float, float], ...]:
        if self.dtype.startswith("complex"):
            raise UserError(f"{self.name} holds complex values. Convert it to amplitude.")
        if reading.stretch:
            return (reading.stretch,)
        if self.dtype == "uint8":
            bits = self._dataset.get_tag_item("NBITS", "IMAGE_STRUCTURE", self._bands[0])
            return ((0, 2 ** int(bits) - 1),) if bits else ()
        if reading.deep_stretch:
            return reading.deep_stretch
        sample = self._dataset.read(self._bands, out_shape=(64, 64), masked=True).compressed()
        sample = sample[np.isfinite(sample)]
        low, high = np.percentile(sample, [2, 98]) if len(sample) else (0, 10000)
        raise UserError(
            f"{self.name} is {self.dtype}, and the model takes 8-bit images. "
            f"Say which values are black and white, as in --stretch {low:.4g} {high:.5g}."
        )


def _wrap(pixels: np.ndarray, reading: Reading, nodata: int | None) -> DatasetReader:
    pixels = pixels[..., None] if pixels.ndim == 2 else pixels
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] > max(4, pixels.shape[0], len(reading.bands)):
        raise UserError(f"The array has shape {pixels.shape}. Give it as [height, width, bands].")
    return _in_memory(pixels.transpose(2, 0, 1), nodata)


def colour_table(dataset: DatasetReader, band: int = 1) -> np.ndarray:
    """A palette image's colours, as `[entries, 3]` uint8."""
    colours = dataset.colormap(band)
    table = np.zeros((max(256, len(colours)), 3), np.uint8)
    table[list(colours)] = [colour[:3] for colour in colours.values()]
    return table
