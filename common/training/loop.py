"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from tqdm import tqdm

from common import team
from common.card import GENERATED_NOTE
from common.checkpoint import Checkpoint, load_checkpoint
from common.config import merge, resolve
from common.device import choose_device, is_out_of_memory, training_precision, tune_for_training, without_autotuning
from common.display.report import Evaluation, publish
from common.errors import UserError
from common.inference.backends import wanted_precision
from common.settings.training import AUTO, TrainSettings
from common.threads import prefetch
from common.training.clock import Clock
from common.training.learner import Learner
from common.training.memory import PROBE_BATCH, batch_that_fits, free_memory, release_memory
from common.training.run import checkpoint_to_resume, claim, is_finished, starting_weights, write_history
from common.training.schedule import count_plateaus, rate_factor
from common.training.sweep import sweep_runs
from common.training.task import Task

# Validation runs as prediction does, which for most networks is in fp32.
_FP32_TO_HALF_PRECISION = 2
S = TypeVar("S", bound=TrainSettings)


def fit(make_task: Callable[[S, torch.device], Task], settings: S, started: float) -> None:
    """Train into `settings.out`, and report on the best epoch. A time limit counts from `started` (monotonic)."""
    team.join()
    settings = team.from_leader(lambda: settings)  # Each process has picked a free folder for itself.
    folder = settings.out
    assert folder is not None
    if not (settings.sweep or settings.variants):
        return _fit_one(make_task, settings, folder, started)
    from common.scoring.compare import compare

    runs = {run.out: run for run in team.from_leader(lambda: sweep_runs(settings)) if run.out}
    finished = team.from_leader(lambda: {out for out, run in runs.items() if is_finished(out, _for_device(run)[0])})
    with claim(folder, settings):
        for number, (out, run) in enumerate(runs.items(), 1):
            print(f"\nRun {number} of {len(runs)}: {out.name}")
            if out not in finished:
                _fit_one(make_task, run, out, time.monotonic())
                release_memory()
        team.from_leader(lambda: compare(list(runs), folder / "compare.html"))


def _for_device(settings: S) -> tuple[S, torch.device]:
    device = choose_device(settings.device)
    own = settings.on_cpu if device.type == "cpu" else {}
    return resolve(type(settings), None, merge(settings.model_dump(), own) | {"on_cpu": {}}), device


def _fit_one(make_task: Callable[[S, torch.device], Task], settings: S, folder: Path, started: float) -> None:
    settings, device = _for_device(settings)
    resumed = team.from_leader(lambda: checkpoint_to_resume(folder, settings))
    tune_for_training(device)
    if settings.batch_size == AUTO and resumed and resumed.training:
        settings.batch_size = resumed.training["settings"]["batch_size"]
    elif settings.batch_size == AUTO:
        settings.batch_size = _batch_size(make_task, settings, device)
        release_memory()
    torch.manual_seed(settings.seed)
    with starting_weights(resumed, settings.weights) as weights:
        task = make_task(settings.model_copy(update={"weights": weights}), device)
    if resumed and resumed.training and resumed.training["data"] != task.fingerprint:
        raise UserError(
            f"The images or labels in {settings.data} are not those that {folder} began with. "
            f"Restore them, or start a new run with --weights {folder / 'last.pt'}."
        )
    if team.mean(task.fingerprint != team.from_leader(lambda: task.fingerprint)):
        raise UserError(f"The machines have different data in {settings.data}. Give each the same copy.")
    with claim(folder, settings, task.held_out):
        try:
            best = _Loop(task, settings, device, folder, started).run(resumed)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise UserError("This network's batch norms cannot learn from one image. Raise --batch-size.") from None
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(
                f"The {device.type} device ran out of memory at --batch-size {settings.batch_size}. "
                "Use --batch-size auto, or halve it and double --accumulate."
            ) from None
        team.from_leader(lambda: publish(best, task.card, folder, folder / "results.csv"))


def _batch_size(make_task: Callable[[S, torch.device], Task], settings: S, device: torch.device) -> int:
    with redirect_stdout(None):
        probe = make_task(settings.model_copy(update={"batch_size": PROBE_BATCH}), device)
    probe.frozen = probe.frozen if settings.weights else []
    size = min(
        team.gather(
            [batch_that_fits(probe, device, training_precision(device, settings.precision), free_memory(device))]
        )
    )
    print(f"The batch size is {size}.")
    return size


class _Loop:
    def __init__(self, task: Task, settings: TrainSettings, device: torch.device, folder: Path, started: float) -> None:
        self.task, self.settings, self.folder = task, settings, folder
        self.learner = Learner(task, settings, device)
        alike = self.learner.precision == "fp32" or (device.type == "cpu" and wanted_precision(task.card) != "fp32")
        cost = task.validation_batches / team.size() * (1 if alike else _FP32_TO_HALF_PRECISION)
        self.clock = Clock(settings.max_minutes, started, cost)
        self.history: list[dict[str, Any]] = []
        """A row an epoch. Early stopping and plateaus follow from it, so it is all the state that the loop has."""
        self.best: Evaluation | None = None
        where = str(device) if team.size() == 1 else f"{team.size()} {device.type} processes"
        size = sum(parameter.numel() for parameter in task.network.parameters())
        print(f"Training {task.card.model} ({size / 1e6:.1f} M) on {where} in {self.learner.precision}, into {folder}")
        if task.card.generated_data:
            print(GENERATED_NOTE)

    def run(self, resumed: Checkpoint | None) -> Evaluation:
        if resumed and resumed.training:
            self.learner.load_state_dict(resumed.training["learner"], resumed.weights)
            self.history = resumed.training["history"]
            team.from_leader(lambda: write_history(self.folder, self.history))
        self.clock.start(self.history[-1]["seconds"] if self.history else 0)
        done = bool(self.history) and self.task.monitor in self.history[-1] and self._finished(len(self.history))
        while not done:
            row = self._train_epoch(len(self.history))
            done = self._finished(row["epoch"])
            if done or (row["epoch"] % self.settings.validate_every == 0 and team.mean(self.clock.can_validate()) == 1):
                row |= self._validate()
            self.history.append(row | {"seconds": self.clock.elapsed})
            team.from_leader(self._save)
            print("  ".join(f"{name} {value:.4g}" for name, value in row.items()), flush=True)
            done = done or self._out_of_patience()
        if self._out_of_patience():
            print(f"Stopped early: no better {self.task.monitor} in {self.settings.patience} epochs.")
        if self.best is None:  # The best epoch came before the run was resumed.
            self.learner.averaged.load_state_dict(
                team.from_leader(lambda: load_checkpoint(self.folder / "best.pt").weights)
            )
            self.best = self.task.validate(self.learner.averaged)
        return self.best

    def _progress(self, epochs: float) -> float:
        return max(epochs / self.settings.epochs, team.mean(self.clock.progress()) if self.settings.max_minutes else 0)

    def _finished(self, epochs: int) -> bool:
        return self._progress(epochs) >= 1 or self._out_of_patience()

    def _scored(self) -> list[tuple[float, int]]:
        return [(row[self.task.monitor], row["epoch"]) for row in self.history if self.task.monitor in row]

    def _out_of_patience(self) -> bool:
        scored = self._scored()
        if not scored or self.settings.patience is None:
            return False
        return scored[-1][1] - max(scored, key=lambda pair: pair[0])[1] >= self.settings.patience

    def _train_epoch(self, epoch: int) -> dict[str, Any]:
        settings, count = self.settings, math.ceil(self.task.batches_per_epoch / team.size())
        images = settings.batch_size * team.size()
        # Each epoch has its own seed, so a resumed run draws exactly what an unbroken one would.
        rng = np.random.default_rng([settings.seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)) + team.rank())
        drops = count_plateaus([score for score, _ in self._scored()], settings.plateau_patience)
        midway = self._progress(epoch) * (epoch + 0.5) / epoch if epoch else 0.0
        losses: list[torch.Tensor] = []
        began = tick = time.monotonic()
        label = f"epoch {epoch + 1}" + ("" if settings.max_minutes else f"/{settings.epochs}")
        bar = tqdm(desc=label, total=count * images, unit=" images", leave=False, mininterval=0.5)
        with bar, closing(prefetch(self.task.batches(rng, midway))) as batches:
            for index, batch in enumerate(batches):
                first = index - index % settings.accumulate
                group = min(settings.accumulate, count - first)
                losses.append(self.learner.backward(batch, 1 / group, index + 1 == first + group))
                bar.update(images)
                self.clock.trained(1, -tick + (tick := time.monotonic()))
                if index + 1 == first + group:
                    progress = self._progress(epoch + (first + group / 2) / count)
                    self.learner.step(rate_factor(settings, progress, drops))
                    if progress >= 1:
                        break
        loss = team.mean(torch.stack(losses).nanmean().item())  # The epoch's one wait for the device.
        self.learner.share_statistics()
        if math.isnan(loss) or not self.learner.is_finite():
            raise UserError(
                f"Training diverged in epoch {epoch + 1}: the loss or the weights are not finite. "
                "Lower --lr, or try --precision fp32. Earlier checkpoints are kept."
            )
        speed = len(losses) * images / (time.monotonic() - began)
        rate = self.learner.optimizer.param_groups[0]["lr"]
        return {"epoch": epoch + 1, "loss": loss, "lr": rate, "images_per_second": speed}

    def _validate(self) -> dict[str, float]:
        began = time.monotonic()
        with without_autotuning():
            evaluation = self.task.validate(self.learner.averaged)
        if all(evaluation.scores[self.task.monitor] >= score for score, _ in self._scored()):
            self.best = evaluation
            card = self.task.card.model_copy(update={"thresholds": evaluation.thresholds})
            team.from_leader(lambda: Checkpoint(card, self.learner.averaged.state_dict()).save(self.folder / "best.pt"))
        self.clock.validated(time.monotonic() - began)
        return evaluation.scores

    def _save(self) -> None:
        state = {
            "learner": self.learner.state_dict(),
            "history": self.history,
            "settings": self.settings.model_dump(mode="json"),
            "data": self.task.fingerprint,
            "split": self.task.held_out and self.task.held_out.model_dump_json(),
        }
        Checkpoint(self.task.card, self.learner.averaged.state_dict(), state).save(self.folder / "last.pt")
        write_history(self.folder, self.history)
