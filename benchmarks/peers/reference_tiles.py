"""The land-cover reference's method: TorchScript, one 512 px tile at a time, 64 px of overlap, averaged."""

import sys

import rasterio
import torch

TILE, OVERLAP = 512, 64


def starts(length: int) -> list[int]:
    return sorted({*range(0, length - TILE, TILE - OVERLAP), length - TILE})


def main(weights: str, scene: str, out: str, device: str) -> None:
    model = torch.jit.load(weights, device)
    with rasterio.open(scene) as source:
        pixels, profile = torch.from_numpy(source.read([1, 2, 3])), source.profile
    total = None
    with torch.inference_mode():
        for top in starts(pixels.shape[1]):
            for left in starts(pixels.shape[2]):
                output = model(pixels[None, :, top : top + TILE, left : left + TILE].to(device) / 255)[0].cpu()
                total = torch.zeros(len(output), *pixels.shape[1:]) if total is None else total
                total[:, top : top + TILE, left : left + TILE] += output
    assert total is not None
    with rasterio.open(out, "w", **(profile | {"count": 1, "photometric": None})) as target:
        target.write(total.max(0).indices.byte().numpy(), 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
