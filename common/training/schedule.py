"""Learning rates as functions of a run's progress, so that a number of epochs and a time limit work alike."""

import math

from common.settings.training import TrainSettings


def rate_factor(settings: TrainSettings, progress: float, plateau_drops: int = 0) -> float:
    """The fraction of the peak rate at `progress`, from 0 to 1."""
    if progress < settings.warmup:
        return 0.01 + 0.99 * progress / settings.warmup
    since_warmup = min((progress - settings.warmup) / (1 - settings.warmup), 1)
    floor = settings.final_lr_factor
    match settings.schedule:
        case "cosine":
            return floor + (1 - floor) * _half_cosine(since_warmup)
        case "linear":
            return floor + (1 - floor) * (1 - since_warmup)
        case "restarts":
            # Cycles of lengths 1, 2, 4... end where this value is a power of two.
            position = 1 + since_warmup * (1 - settings.warmup) * settings.epochs / settings.restart_epochs
            return floor + (1 - floor) * _half_cosine(position / 2 ** math.floor(math.log2(position)) - 1)
        case "step":
            return settings.drop_factor ** sum(progress >= milestone for milestone in settings.milestones)
        case "plateau":
            return max(settings.drop_factor**plateau_drops, floor)
        case "constant":
            return 1.0


def count_plateaus(scores: list[float], patience: int) -> int:
    """How often the score has gone more than `patience` validations without a new best."""
    best, waited, drops = -math.inf, 0, 0
    for score in scores:
        best, waited = (score, 0) if score > best else (best, waited + 1)
        if waited > patience:
            waited, drops = 0, drops + 1
    return drops


def _half_cosine(fraction: float) -> float:
    return (1 + math.cos(math.pi * fraction)) / 2
