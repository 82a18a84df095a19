"""Images decoded once: a memory-mapped file named by its sources' content, or the same bytes on the GPU."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from tqdm import tqdm

from common import team
from common.cache import cached_folder
from common.data.decode import Decoded
from common.threads import cpu_cores, ordered_map

if TYPE_CHECKING:  # Only training needs torch, which is slow to import.
    import torch

# A decoding thread goes this far ahead; the rest of a large image waits for its turn to be written.
_AHEAD_BYTES = 32 << 20
# The rest of the GPU's free memory is left to the network.
_RESIDENT_SHARE = 0.25

T = TypeVar("T")


class Piece(NamedTuple):
    """An image placed on one canvas of a batch, with its top left corner at (x, y), and cut to `bounds`."""

    canvas: int
    image: int
    x: int
    y: int
    bounds: tuple[int, int, int, int]


class Store:
    def __init__(self, folder: Path) -> None:
        self.key = folder.name
        with np.load(folder / "index.npz") as index:
            self.shapes: np.ndarray = index["shapes"]
            self.pixel_sizes: list[float | None] = [size or None for size in index["pixel_sizes"].tolist()]
            self.grey = bool(index["grey"].all())
            self.gaps: list[bool] = index["gaps"].tolist()
        self._offsets: list[int] = [0, *self.shapes.prod(1).cumsum().tolist()]
        self._mapped = np.asarray(np.memmap(folder / "pixels", np.uint8, mode="r"))
        self._pixels: Any = self._mapped

    @classmethod
    def build(cls, key: str, sources: Sequence[T], decode: Callable[[T], Iterable[Decoded]]) -> "Store":
        """Open the store of this key, first decoding the sources if no run has done so."""
        return cls(cached_folder("decoded", key, lambda folder: _write(folder, sources, decode)))

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, index: int) -> np.ndarray:
        return self._view(self._mapped, index)

    @property
    def pixel_count(self) -> int:
        return int(self.shapes[:, :2].prod(1).sum())

    def images(self, channels: int) -> Iterator[Decoded]:
        """This process's share of the images, as prediction takes them: without their masks."""
        for index in team.mine(range(len(self))):
            yield Decoded(self[index][..., :channels], self.pixel_sizes[index], gaps=self.gaps[index])

    def keep_on(self, device: "torch.device") -> None:
        """Move the pixels to a GPU if they fit. A CPU and Apple's GPU share the memory that they are mapped to."""
        import torch

        if device.type == "cuda" and self._mapped.nbytes < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._pixels = torch.tensor(self._mapped, device=device)

    def compose(
        self, pieces: Iterable[Piece], count: int, side: int, fill: int, last_fill: int | None = None
    ) -> "torch.Tensor":
        """`count` square canvases with the pieces on them, made wherever the pixels are kept."""
        import torch

        shape = (count, side, side, int(self.shapes[0, 2]))
        # On the host this is numpy: torch would start a second team of threads beside the training step's.
        on_host = isinstance(self._pixels, np.ndarray)
        canvases: Any = np.full(shape, fill, np.uint8) if on_host else self._pixels.new_full(shape, fill)
        if last_fill is not None:
            canvases[..., -1] = last_fill
        for canvas, index, x, y, (left, top, right, bottom) in pieces:
            image = self._view(self._pixels, index)
            left, right = max(left, x, 0), min(right, x + image.shape[1], side)
            top, bottom = max(top, y, 0), min(bottom, y + image.shape[0], side)
            if left < right and top < bottom:
                canvases[canvas, top:bottom, left:right] = image[top - y : bottom - y, left - x : right - x]
        return torch.as_tensor(canvases)

    def take(self, indices: np.ndarray) -> "torch.Tensor":
        """A batch from a store whose images are all one size."""
        import torch

        return torch.as_tensor(self._pixels.reshape(-1, *self.shapes[0].tolist())[indices])

    def _view(self, pixels: Any, index: int) -> Any:
        return pixels[self._offsets[index] : self._offsets[index + 1]].reshape(self.shapes[index].tolist())


def _write(folder: Path, sources: Sequence[T], decode: Callable[[T], Iterable[Decoded]]) -> None:

    def begin(source: T) -> Iterator[Decoded]:
        rest, first, size = iter(decode(source)), [], 0
        while size < _AHEAD_BYTES and (part := next(rest, None)):
            first.append(part)
            size += part.pixels.nbytes
        return chain(first, rest)

    shapes: list[list[int]] = []
    facts = []
    decoded = ordered_map(begin, sources, workers=min(cpu_cores(), 8))
    with (folder / "pixels").open("wb") as file:
        for parts in tqdm(decoded, "decoding", len(sources), leave=False, unit="file", disable=None):
            for part in parts:
                file.write(np.ascontiguousarray(part.pixels).data)
                if part.continues:
                    shapes[-1][0] += len(part.pixels)
                else:
                    shapes.append(list(part.pixels.shape))
                    facts.append((part.pixel_size or 0.0, part.grey, part.gaps))
        file.flush()
        os.fsync(file.fileno())
    pixel_sizes, grey, gaps = zip(*facts, strict=True)
    np.savez(folder / "index.npz", shapes=np.array(shapes, np.int64), pixel_sizes=pixel_sizes, grey=grey, gaps=gaps)
