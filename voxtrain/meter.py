"""Hold the outcomes of steps on the device, and turn them into figures in one transfer."""

import math
import time
from dataclasses import dataclass, field
from statistics import fmean

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from voxtrain.data.batching import Batch
from voxtrain.data.errors import UserError
from voxtrain.hardware import peak_memory_gb
from voxtrain.step import Outcome

SMOOTHING = 0.98


@dataclass
class Health:
    """The part of the figures that outlives a log, and so is checkpointed."""

    smoothed_loss: float | None = None
    skipped_steps: int = 0
    streak: int = 0  # of non-finite steps
    suspects: list[str] = field(default_factory=list)  # the rows of that streak


class Meter:
    def __init__(self, accelerator: Accelerator, health: Health, longest_streak: int) -> None:
        self.accelerator, self.health, self.longest_streak = accelerator, health, longest_streak
        self.pending: list[tuple[int, Outcome, list[str]]] = []
        self._reset()

    def _reset(self) -> None:
        self.good: list[dict[str, float]] = []
        self.steps, self.seconds, self.waited, self.audio = 0, 0.0, 0.0, 0.0

    def add(self, step: int, outcome: Outcome, batches: list[Batch], waited: float, seconds: float) -> None:
        self.pending.append((step, outcome, [clip.row.id for batch in batches for clip in batch.clips]))
        self.steps += 1
        self.seconds += seconds
        self.waited += waited
        self.audio += sum(batch.seconds for batch in batches)

    def settle(self) -> None:
        """Wait for the device and look at the pending steps. Raises UserError on a streak of non-finite ones."""
        if not self.pending:
            return
        start, health = time.perf_counter(), self.health
        names = [*self.pending[0][1].terms, "grad_norm", "loss_scale"]
        values = [torch.stack([*o.terms.values(), o.grad_norm, o.loss_scale]).float() for _, o, _ in self.pending]
        means = self.accelerator.reduce(torch.stack(values), "mean").tolist()
        self.seconds += time.perf_counter() - start
        pending, self.pending = self.pending, []
        for (step, _, rows), row in zip(pending, means, strict=True):
            figures = dict(zip(names, row, strict=True))
            loss, scale = figures["loss"], figures.pop("loss_scale")
            if math.isfinite(figures["grad_norm"]):
                self.good.append(figures)
                previous = loss if health.smoothed_loss is None else health.smoothed_loss
                health.smoothed_loss = previous + max(1 - SMOOTHING, 1 / step) * (loss - previous)
                health.streak, health.suspects = 0, []
                continue
            health.skipped_steps += 1
            if math.isfinite(loss) and scale > 1:  # fp16's scaler is only finding its scale
                continue
            health.streak += 1
            rows = gather_object(rows)
            health.suspects.append(f"step {step}: {', '.join(rows[:200])}{', ...' if rows[200:] else ''}")
            if health.streak >= self.longest_streak:
                raise UserError(
                    f"The loss or gradient was not finite for {health.streak} steps in a row. They were skipped, and "
                    "the last checkpoint is sound. Lower --learning_rate, use bf16 in place of fp16, or look at "
                    "these rows:\n  " + "\n  ".join(health.suspects)
                )

    def figures(self) -> dict[str, float]:
        """Means over the settled steps since the last call."""
        if not self.steps:
            return {}
        local = [self.seconds, self.waited, self.audio, peak_memory_gb(self.accelerator.device)]
        seconds, waited, audio, memory = zip(*gather_object([local]), strict=True)
        train = {name: fmean(step[name] for step in self.good) for name in (self.good[0] if self.good else ())}
        if self.health.smoothed_loss is not None:
            train["loss_smoothed"] = self.health.smoothed_loss
        figures = {f"train/{name}": value for name, value in train.items()} | {
            "train/skipped_steps": self.health.skipped_steps,
            "speed/step_seconds": max(seconds) / self.steps,
            "speed/audio_seconds_per_second": sum(audio) / max(seconds),
            "speed/data_wait_share": sum(waited) / sum(seconds),
            "speed/peak_memory_gb": max(memory),
        }
        self._reset()
        return figures
