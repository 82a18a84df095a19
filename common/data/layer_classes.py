"""Which class each feature of a vector layer has."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import shapely

from common.data.faults import fault
from common.data.labels.dataset import class_name, usual_spellings
from common.data.layers import Layer
from common.data.splits import split_named
from common.errors import UserError, some, suggestion

_CLASS_FIELDS = ("class", "class_name", "classname", "label", "category", "classe", "klasse", "class_id")
_MOST_GUESSED_CLASSES = 50


def feature_classes(
    layers: Sequence[Layer], rasters: Sequence[Path], given: str | None, only: str | None
) -> np.ndarray:
    """Each feature's class name. A task of one class gives it as `only`, and features of other classes get ""."""
    if given and not any(_named_field(layer, [given]) for layer in layers):
        fields = list(layers[0].fields)
        hint = suggestion(given, fields) or f" It has: {some(fields, 10) or 'none'}."
        raise UserError(f'{layers[0].path} has no field "{given}".{hint}')
    tile_words = (
        {word for path in rasters for word in _words(path.stem)} if min(len(layers), len(rasters)) > 1 else set()
    )
    classes, sources = [], {}
    for layer in layers:
        field = _named_field(layer, [given] if given else _CLASS_FIELDS)
        field = field or (_only_candidate(layer) if len(layers) == 1 and not only else None)
        if field is None:
            classes.append(np.full(len(layer.shapes), _class_of_layer(layer.name, tile_words), object))
            sources["the layers' names"] = True
            continue
        names = np.array([_text(value) for value in layer.fields[field].tolist()], object)
        if not only and (blank := (names == "") & ~shapely.is_missing(layer.shapes)).any():
            fault(
                layer.path,
                "no class",
                f'{layer.path} has {blank.sum():,} feature(s) with nothing in "{field}", first number '
                f"{blank.argmax() + 1}. Give each its class, or name another field with --class-field.",
            )
        classes.append(np.where(names == "", "(no class)", names))
        sources[f'the field "{field}"'] = True
    if not given and not only:
        print(f"Classes come from {' and '.join(sources)}; --class-field names another field.")
    typed = np.concatenate(classes).tolist()
    names = np.array(list(map(usual_spellings(Counter(typed)).get, typed)), object)
    return _only(names, only, given) if only else names


def _only(classes: np.ndarray, wanted: str, field: str | None) -> np.ndarray:
    kinds = sorted(set(classes.tolist()))
    named = [kind for kind in kinds if kind.casefold().removesuffix("s") == wanted]
    if field and not named and len(kinds) > 1:
        raise UserError(f'"{field}" holds {some(kinds)}, and none is "{wanted}". Drop --class-field to take them all.')
    if len(kinds) > 1:
        print(f"Taking {some(named or kinds)} as {wanted}" + (", and the rest as background." if named else "."))
    return np.where(np.isin(classes, named or kinds), wanted, "").astype(object)


def _words(name: str) -> list[str]:
    return [word for word in re.split(r"[_-]", name) if word]


def _class_of_layer(name: str, tile_words: set[str]) -> str:
    """`trees_train` and `tile_7_trees` are layers of one class."""
    words = [word for word in _words(name) if word not in tile_words and not word.isdecimal()]
    return class_name("_".join(word for word in words if not split_named(word))) or "object"


def _named_field(layer: Layer, names: Sequence[str]) -> str | None:
    fields = {field.lower(): field for field in layer.fields}
    # A shapefile cuts its fields' names to ten letters.
    endings = (name.lower()[: 10 if layer.path.suffix.lower() == ".shp" else None] for name in names)
    return next((fields[name] for name in endings if name in fields), None)


def _only_candidate(layer: Layer) -> str | None:
    """The field of text that sorts the features into a few kinds, if there is one."""
    candidates = []
    for field, values in layer.fields.items():
        filled = [text for text in map(_text, values.tolist()) if text] if values.dtype == object else []
        # A field that is mostly empty is a remark.
        if len(filled) > len(values) / 2 and 1 < len(set(filled)) <= min(_MOST_GUESSED_CLASSES, len(filled) - 1):
            candidates.append(field)
    if len(candidates) > 1:
        raise UserError(f"Any of {some(candidates)} in {layer.path} could be the class. Name it with --class-field.")
    return next(iter(candidates), None)


def _text(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else class_name(value)
