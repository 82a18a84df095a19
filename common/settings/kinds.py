"""Kinds of value that several settings have."""

from typing import Annotated, Literal

from pydantic import Field

Fraction = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]
Side = Annotated[int, Field(ge=32, multiple_of=32)]
Precision = Literal["fp32", "fp16", "bf16"]
