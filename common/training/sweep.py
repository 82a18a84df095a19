"""The runs that a config's `sweep` and `variants` stand for."""

import re
from itertools import product
from typing import Any, TypeVar

from common.config import merge, nest, resolve
from common.errors import UserError
from common.settings.training import TrainSettings

S = TypeVar("S", bound=TrainSettings)


def sweep_runs(settings: S) -> list[S]:
    """Every run's settings, so that a mistake in the last is found before the first begins."""
    assert settings.out is not None
    base: dict[str, Any] = settings.model_dump() | {"sweep": {}, "variants": {}}
    runs = {}
    choices = [
        [(key, number, value) for number, value in enumerate(values, 1)] for key, values in settings.sweep.items()
    ]
    for (variant, changes), *chosen in product(settings.variants.items() or [("", {})], *choices):
        name = "_".join(filter(None, [variant, *(_label(*choice) for choice in chosen)]))
        values = merge(merge(base, nest(changes)), nest({key: value for key, _, value in chosen}))
        if values["sweep"] or values["variants"] or name.lower() in runs:
            raise UserError(f'The sweep\'s run "{name}" is there twice, or holds a sweep of its own. Remove it.')
        try:
            out = settings.out / name
            resume = settings.resume and (out / "config.yaml").exists()
            runs[name.lower()] = resolve(type(settings), None, values | {"out": out, "resume": resume})
        except UserError as error:
            raise UserError(f'In the sweep\'s run "{name}": {error}') from None
    return list(runs.values())


def _label(key: str, number: int, value: Any) -> str:
    plain = re.fullmatch(r"[\w.+-]{1,40}", str(value))
    return f"{key.rpartition('.')[2]}-{value if plain else number}"
