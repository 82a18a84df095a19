"""What `overflight inspect` finds in this task's data."""

from pathlib import Path

from common.inspection.findings import Findings
from common.inspection.masks import examine_masks
from common.settings.inspection import InspectSettings
from segmentation.config import TrainConfig
from segmentation.data import read_labels


def examine(root: Path, settings: InspectSettings) -> Findings:
    return examine_masks(root, *read_labels(root, settings.over_config(TrainConfig)), settings)
