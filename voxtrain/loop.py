"""The training loop that every script shares."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from torch import nn
from tqdm import tqdm

from voxtrain.beginning import begin
from voxtrain.checkpoints import RunFolder
from voxtrain.compilation import compile_model
from voxtrain.data.errors import UserError
from voxtrain.evaluation import Evaluator
from voxtrain.keeper import Keeper
from voxtrain.meter import Meter
from voxtrain.optimization import make_schedule, warmup_steps
from voxtrain.processes import on_main, say
from voxtrain.publishing import Publisher
from voxtrain.settings import Settings
from voxtrain.step import Stepper
from voxtrain.stopping import Stop, Stopped
from voxtrain.supply import Supply
from voxtrain.task import Task
from voxtrain.tracking import Tracker

SETTLE_STEPS = 50  # the longest that a non-finite streak or an unusable row goes unnoticed


def train(
    accelerator: Accelerator, settings: Settings, model: nn.Module, optimizer: AcceleratedOptimizer, task: Task
) -> None:
    """Train the prepared `model` to the end of the run, from the newest checkpoint if there is one."""
    run = Run(accelerator, settings, model, optimizer, task)
    publisher = Publisher(settings)
    on_main(publisher.check)
    if run.progress.step < run.progress.steps or not run.progress.judged:
        run.to_the_end()
        if run.supply.tally.skips:
            say(run.supply.tally.summary())
        on_main(lambda: say(run.keeper.summary()))
    else:
        say(f"Nothing to do: {run.checkpoint} is at the end of the run. Raise --max_steps to train on.")
    on_main(lambda: publisher.push(run.keeper.folder))
    accelerator.end_training()


class Run:
    """The parts of one launch, and the order in which they act."""

    def __init__(
        self,
        accelerator: Accelerator,
        settings: Settings,
        model: nn.Module,
        optimizer: AcceleratedOptimizer,
        task: Task,
    ) -> None:
        self.accelerator, self.settings, self.task = accelerator, settings, task
        self.folder = folder = RunFolder(Path(str(settings.output_dir)).expanduser())
        self.checkpoint = on_main(lambda: folder.claim(settings.resume_from_checkpoint, say))
        self.supply = Supply(accelerator, settings, task, folder.path / "skipped.jsonl")
        self.progress = progress = begin(accelerator, settings, optimizer, task, self.supply, self.checkpoint)
        self.stop = Stop(settings.ddp_timeout)
        self.evaluate = Evaluator(accelerator, settings, task.evaluation, folder.path / "skipped.jsonl", self.stop)
        self.keeper = Keeper(accelerator, settings, model, task, folder.path / "model", progress)
        if self.checkpoint:
            self.keeper.average.load(self.checkpoint, progress.step)
        self.tracker = Tracker(accelerator, settings, folder.path)
        self.stepper = Stepper(accelerator, model.train(), optimizer, task, settings.max_grad_norm)
        self.meter = Meter(accelerator, progress.health, settings.max_nonfinite_steps)
        self.schedule, self.warmup = make_schedule(settings, progress.steps), warmup_steps(settings, progress.steps)
        self.saved_step, self.logged_step, self.diagnosed = progress.step, progress.step, False

    def to_the_end(self) -> None:
        progress, main = self.progress, self.accelerator.is_main_process
        if progress.step < progress.steps:
            compile_model(self.stepper, self.settings)
        on_main(self.folder.prepare)
        on_main(lambda: self.tracker.start(progress))
        pace = {"smoothing": 0.02, "mininterval": 0.2 if sys.stderr.isatty() else 30, "maxinterval": 60}
        bar = tqdm(total=progress.steps, initial=progress.step, unit="step", disable=not main, **pace)  # type: ignore[call-overload]
        with self.stop, self.tracker, bar:  # in this order, so that a launcher's SIGTERM lets the tracker finish
            try:
                if not progress.judged:
                    self._close_step()
                while progress.step < progress.steps:
                    self._step()
                    self._close_step()
                    bar.set_postfix(loss=progress.health.smoothed_loss, refresh=False)
                    bar.update()
            except (Stopped, UserError):  # all processes raise these together, and between steps
                if progress.step > self.saved_step and progress.health.streak < self.settings.max_nonfinite_steps:
                    self._rescue()
                raise

    def _rescue(self) -> None:
        """Keep the steps since the last checkpoint. The first trouble is the one to report."""
        with suppress(UserError):
            self.meter.settle()
            self._save()
            say(f"Saved checkpoint-{self.progress.step}.")

    def _due(self, every: int) -> bool:
        return self.progress.step == self.progress.steps or self.progress.step % every == 0

    def _step(self) -> None:
        settings, progress, step, start = self.settings, self.progress, self.progress.step + 1, time.perf_counter()
        batches = self.supply.take(settings.gradient_accumulation_steps, self.stop)
        waited = time.perf_counter() - start
        _seed(self.accelerator, settings.seed, step)
        self.stepper.watch = self.accelerator.is_main_process and step % (settings.watch_steps or step + 1) == 0
        outcome = self.stepper(batches, self.schedule(step) * progress.plateau.scale, step / progress.steps)
        self.keeper.average.update(step)
        self.meter.add(step, outcome, batches, waited, time.perf_counter() - start)
        progress.step, progress.judged = step, False

    def _close_step(self) -> None:
        """Evaluate, log, keep the model and save, as far as each is due."""
        settings, progress, step = self.settings, self.progress, self.progress.step
        evaluated, last = bool(self.task.evaluation.streams), step == progress.steps
        evaluating = evaluated and self._due(settings.eval_steps)
        logging = evaluating or self._due(settings.logging_steps) or self._due(settings.watch_steps or progress.steps)
        # A model never stands without a checkpoint to guard it.
        saving = self._due(settings.save_steps) or (evaluating and not progress.feeds) or step == self.saved_step
        if logging or saving or step % SETTLE_STEPS == 1:
            self.meter.settle()
            self.supply.settle()
        if evaluating or saving:
            self.keeper.refresh()
        reports = self.evaluate() if evaluating else {}
        scores = {f"eval/{name}/{key}": value for name, r in reports.items() for key, value in r.metrics.items()}
        if logging:
            figures = self.meter.figures() | self.supply.figures() | scores
            figures["train/learning_rate"] = self.schedule(step) * progress.plateau.scale
            figures["train/epoch"] = step / progress.steps_per_epoch
            draw = self.task.pictures if evaluating or last else dict
            on_main(lambda: self.tracker.log(step, figures, reports, draw, self.stepper.layers))
            self._diagnose(figures, last)
        if evaluating or (saving and not evaluated):
            score = on_main(lambda: self.keeper.offer(step, scores))
            self.tracker.dashboard.call("summarize", self.keeper.kept)
            if evaluating and settings.lr_scheduler_type == "plateau" and step > self.warmup:
                progress.plateau.update(score, self.keeper.record["judged_on"], settings, say)
        progress.judged = True
        if saving:
            self._save()

    def _diagnose(self, figures: dict[str, float], last: bool) -> None:
        """Once for the first log that lies wholly after the warm-up, and again at the end."""
        due = last or (self.logged_step >= self.warmup and not self.diagnosed)
        if due and (finding := self.task.diagnose(figures)):
            say(f"step {self.progress.step}: {finding}")
            self.diagnosed = True
        self.logged_step = self.progress.step

    def _save(self) -> None:
        self.progress.feeds = self.supply.states()
        writers = self.accelerator.save_state, self.keeper.average.save
        self.saved_step = self.progress.step  # a save that fails is not tried again
        on_main(lambda: self.folder.save(self.progress, self.settings.save_total_limit, *writers))


def _seed(accelerator: Accelerator, *position: int) -> None:
    """Dropout and augmentation follow from the step, so no generator's state needs saving."""
    seed = int(np.random.SeedSequence([*position, accelerator.process_index]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if accelerator.device.type == "cuda":
        torch.cuda.manual_seed(seed)
