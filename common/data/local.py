"""Opening rasters without letting a file send GDAL to the network."""

from functools import cache
from pathlib import Path
from xml.etree.ElementTree import ParseError

import rasterio
from defusedxml.ElementTree import parse
from rasterio.io import DatasetReader

from common.errors import UserError

# These describe a service, or point to other files in ways that are not checked here.
_REMOTE_DRIVERS = {
    *("WMS", "WMTS", "WCS", "HTTP", "OGCAPI", "STACIT", "STACTA", "EEDAI", "DAAS", "PLMOSAIC", "NGW", "GTI", "MRF"),
    *("KMLSUPEROVERLAY", "GDALG", "DIMAP", "MAP", "ESRIC", "TIL", "VRT"),
}
_MOST_NESTING = 8


@cache
def _local_drivers() -> list[str]:
    with rasterio.Env() as environment:
        return [name for name in environment.drivers() if name not in _REMOTE_DRIVERS]


def open_local(path: Path, depth: int = 0) -> DatasetReader:
    """GDAL tells a file's kind from its content, so any file may be a mosaic of others."""
    if not _is_mosaic(path):
        return DatasetReader(rasterio._path._UnparsedPath(str(path)), driver=_local_drivers())
    for source in dict.fromkeys(_sources(path)):
        if not source.is_file() or depth > _MOST_NESTING:
            raise UserError(
                f"{path} is made of {source}, which is not a file on this machine. Fetch it, and rebuild it."
            )
        open_local(source, depth + 1).close()
    return rasterio.open(path, driver="VRT")


def _is_mosaic(path: Path) -> bool:
    if path.is_dir():
        return False
    with path.open("rb", buffering=0) as file:
        return b"<VRTDataset" in file.read(1024)


def _sources(path: Path) -> list[Path]:
    try:
        entries = [item for item in parse(path).iter() if item.tag.lower() in ("sourcefilename", "sourcedataset")]
    except (ParseError, ValueError) as error:
        raise UserError(f"{path} is damaged or is not an image. Replace or remove it.") from error
    return [
        (path.resolve().parent if item.get("relativeToVRT") == "1" else Path()) / (item.text or "") for item in entries
    ]
