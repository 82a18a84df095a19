"""Overflight's Python API: load a trained model, and predict on files or arrays."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from common.errors import UserError

if TYPE_CHECKING:
    from common.inference.predictors import AnyPredictor

__all__ = ["UserError", "load"]


def load(*checkpoints: str | Path, conf: float | None = None, **options: Any) -> "AnyPredictor":
    """Load a checkpoint or an exported model; several make an ensemble.

    `options` are `predict.py`'s flags for running a model, such as `device="cpu"`, `tta=True` or `stretch=(0, 3000)`.
    The result has the model's `card`, and `predict(path or array)`.
    """
    from common.config import resolve
    from common.inference.loading import open_models
    from common.inference.predictors import make_predictor
    from common.settings.running import ModelOptions

    if not checkpoints:
        raise UserError("Give at least one checkpoint.")
    settings = resolve(ModelOptions, None, options)
    return make_predictor(open_models([Path(path).expanduser() for path in checkpoints], settings), settings, conf)
