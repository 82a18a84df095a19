"""Fitting a run, with its validations, into a time limit."""

import time

from common.errors import UserError

# A forward pass is about a third of a training step; tiles overlap, and scoring takes time too.
_VALIDATION_TO_TRAINING = 0.4
_VALIDATION_SHARE = 0.06
_REPORT_SECONDS = 6.0


class Clock:
    def __init__(self, max_minutes: float | None, started: float, validation_batches: float) -> None:
        self._limit = max_minutes * 60 if max_minutes else None
        self._started = started
        self._validation_batches = validation_batches
        self._setup_seconds = 0.0
        self._training_seconds = self._validating_seconds = self._latest_validation = 0.0
        self._batches = 0

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def start(self, earlier_seconds: float) -> None:
        """Call before the first step, with the time that the run had used if it is resumed."""
        self._setup_seconds = self.elapsed
        self._started -= earlier_seconds
        if self._limit and not earlier_seconds and self._setup_seconds > 0.8 * self._limit:
            raise UserError(
                f"Starting took {self._setup_seconds:.0f} s, which leaves --max-minutes no time to train. "
                "The data and weights are cached now: run this again, or allow more time."
            )

    def trained(self, batches: int, seconds: float) -> None:
        self._batches += batches
        self._training_seconds += seconds

    def validated(self, seconds: float) -> None:
        self._latest_validation = seconds
        self._validating_seconds += seconds

    def progress(self) -> float:
        """The used share of the time that is left for training; 0 without a limit."""
        if self._limit is None:
            return 0.0
        available = self._limit - self._setup_seconds
        available -= min(_REPORT_SECONDS, available / 4)
        # The first steps are slow, and would make the final validation look far dearer than it is.
        reserve = min(self._validation_seconds(), available / 2) if self._batches >= 5 else 0
        return (self.elapsed - self._setup_seconds) / max(available - reserve, 1e-9)

    def can_validate(self) -> bool:
        """Under a time limit, validations before the last get only a small share of it."""
        cost = self._validating_seconds + self._validation_seconds()
        return self._limit is None or cost <= _VALIDATION_SHARE * self._training_seconds

    def _validation_seconds(self) -> float:
        batch_seconds = self._training_seconds / max(self._batches, 1)
        return self._latest_validation or batch_seconds * self._validation_batches * _VALIDATION_TO_TRAINING
