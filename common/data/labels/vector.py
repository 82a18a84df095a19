"""Vector layers as boxes."""

import numpy as np
import shapely

from common.boxes import areas, intersect
from common.data.labels.dataset import BoxDataset, Builder, LabelSource
from common.data.layers import find_layers
from common.data.overlay import label_rasters


def read(source: LabelSource) -> BoxDataset | None:
    files = find_layers(source.data, source.settings)
    if not files:
        return None
    builder = Builder(source.images.folder, "vector")
    for split, rasters in label_rasters(source.data, files, source.settings).items():
        for raster in rasters:
            size = raster.grid.width, raster.grid.height
            whole = shapely.bounds(raster.shapes)
            boxes = intersect(whole, (0, 0, *size))
            # A layer goes on beyond a raster's edge, and a sliver of an object there need not be found.
            slivers, shown = areas(boxes) < 0.2 * areas(whole), areas(boxes) > 0
            names = np.asarray(raster.classes)[shown].tolist()
            builder.add(files[0], split, raster.path, raster.name, size, boxes[shown], names, slivers[shown].tolist())
            builder.splits[split][-1].area = raster.area
    return builder.dataset()
