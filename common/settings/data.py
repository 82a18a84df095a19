"""How images and labels are read."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, field_validator

from common.config import Settings


def _rising(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError("give the low value, then a higher one")
    return limits


Limits = Annotated[tuple[float, float], AfterValidator(_rising)]


class ImagerySettings(Settings):
    bands: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    """Numbers, from 1, of the bands to use, with red, green and blue first. By default the file's own tags decide."""
    stretch: Limits | None = None
    """The values of 16-bit and float images to show as black and white. By default, fitted in training."""
    pixel_size: PositiveFloat | None = None
    """Metres a pixel of the images, where their georeference is missing or wrong."""


class LabelSettings(ImagerySettings):
    labels: list[Path] = []
    """Label files or folders that are not in the data's folder, such as the vector layers of a raster."""
    layers: list[str] = []
    """The vector layers to use. By default, all."""
    class_field: str | None = None
    """The layers' field that holds the class. By default one named like "class", or else each layer is a class."""
    labelled_area: Path | None = None
    """Polygons around the ground that is fully labelled; the rest is left out. By default, a layer named so."""
    line_width: PositiveFloat | None = None
    """Metres that lines are wide."""
    point_size: PositiveFloat | None = None
    """Metres across the square around each point."""
    clip_boxes: bool = False
    """Cut boxes to their image however far outside it they reach, and not only by a rounding error."""

    @field_validator("labels", "layers", mode="before")
    @classmethod
    def _one_or_more(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def labelling(self) -> dict[str, Any]:
        """What a model card keeps, so that evaluation reads labels as training did."""
        kept = "class_field", "line_width", "point_size", "clip_boxes"
        return {name: value for name in kept if (value := getattr(self, name))}

    def as_in_training(self, labelling: dict[str, Any]) -> Self:
        return self.model_copy(update=LabelSettings.model_validate(labelling).labelling() | self.labelling())
