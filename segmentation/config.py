"""Land cover's settings."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from common.masks.settings import MaskTrainSettings, OfflineMaskSettings


def _value_or_colour(code: Any) -> int | str:
    if isinstance(code, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", code):
        return code.upper()
    if isinstance(code, list) and len(code) == 3 and all(part in range(256) for part in code):
        return f"#{bytes(code).hex().upper()}"
    if not re.fullmatch(r"-?\d+", str(code)):
        raise ValueError('give a mask value, or a colour in quotes such as "#3C1098"')
    return int(code)


Code = Annotated[int | str, BeforeValidator(_value_or_colour)]


class TrainConfig(MaskTrainSettings):
    """Train a land-cover model on images and masks."""

    classes: Annotated[
        dict[str, Code],
        BeforeValidator(lambda given: {n: v for v, n in enumerate(given)} if isinstance(given, list) else given),
    ] = {}
    """Each class's mask value or colour, or just the names in order of value. By default, the values in the masks."""
    ignore: list[Code] = []
    """Mask values or colours that are left out of the loss and the scores."""
    background: bool | None = None
    """Whether ground that no shape of a vector layer covers is a class. By default, if there is any."""

    @model_validator(mode="after")
    def _distinct_codes(self) -> Self:
        codes = [*self.classes.values(), *set(self.ignore)]
        if len(set(codes)) < len(codes):
            raise ValueError('"classes" and "ignore" give one value or colour two meanings')
        if len(self.classes) > 254:
            raise ValueError('"classes" can hold at most 254')
        return self


class AugmentConfig(OfflineMaskSettings, TrainConfig):
    """Write augmented copies of a land-cover data set, or preview them."""
