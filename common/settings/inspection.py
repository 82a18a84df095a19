"""The settings of `overflight inspect`."""

from pathlib import Path

from common.card import TaskName
from common.config import find_config, resolve
from common.settings.data import LabelSettings
from common.settings.training import T


class InspectSettings(LabelSettings):
    """Count a data set's classes, draw its labels, and list its faults and what its splits share."""

    positional = ("path",)
    path: Path
    """A data set's folder, or a raster that has --labels."""
    task: TaskName | None = None
    """Whose data it is. By default told from the files; vector layers are taken as boxes."""
    config: str | None = None
    """A training config, for the classes of colour masks."""
    out: Path | None = None
    """The folder for report.html and faults.csv. By default, inspection/NAME."""

    def over_config(self, schema: type[T]) -> T:
        given = self.model_dump(include=set(LabelSettings.model_fields), exclude_unset=True)
        return resolve(
            schema, find_config(self.config) if self.config else None, given | {"data": str(self.path), "model": ""}
        )
