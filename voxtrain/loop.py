"""The training loop that every script shares."""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.utils import gather_object
from torch import nn
from tqdm import tqdm

from voxtrain.beginning import begin
from voxtrain.checkpoints import RunFolder
from voxtrain.data.errors import UserError
from voxtrain.evaluation import Evaluator
from voxtrain.keeper import Keeper
from voxtrain.meter import Meter
from voxtrain.optimization import make_schedule
from voxtrain.processes import on_main, say
from voxtrain.settings import Settings
from voxtrain.step import Stepper
from voxtrain.supply import Supply
from voxtrain.task import Task
from voxtrain.tracking import Tracker

SETTLE_STEPS = 50  # the longest that a non-finite streak or an unusable row goes unnoticed


def train(
    accelerator: Accelerator, settings: Settings, model: nn.Module, optimizer: AcceleratedOptimizer, task: Task
) -> None:
    """Train the prepared `model` to the end of the run, from the newest checkpoint if there is one."""
    folder = RunFolder(Path(str(settings.output_dir)).expanduser())
    checkpoint = on_main(lambda: folder.claim(settings.resume_from_checkpoint))
    supply = Supply(accelerator, settings, task.stream, folder.path / "skipped.jsonl")
    progress = begin(accelerator, settings, optimizer, task, supply, checkpoint)
    evaluate = Evaluator(accelerator, settings, task.evaluation, folder.path / "skipped.jsonl")
    keeper = Keeper(accelerator, settings, model, task, folder.path / "model", progress)
    if checkpoint:
        keeper.average.load(checkpoint, progress.step)
    if progress.step >= progress.steps:
        say(f"Nothing to do: {checkpoint} is at the end of the run. Raise --max_steps to train on.")
        accelerator.end_training()
        return

    tracker = Tracker(accelerator, folder.path)
    on_main(folder.mark_unsaved)
    on_main(lambda: tracker.start(settings, progress))
    stepper = Stepper(accelerator, model, optimizer, task, settings.max_grad_norm)
    meter = Meter(accelerator, progress.health, settings.max_nonfinite_steps)
    schedule = make_schedule(settings, progress.steps)
    bar = tqdm(
        total=progress.steps,
        initial=progress.step,
        unit="step",
        smoothing=0.02,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        disable=not accelerator.is_main_process,
    )

    def save() -> None:
        progress.feeds = gather_object([supply.feed.state()])
        on_main(lambda: folder.save(progress, settings.save_total_limit, accelerator.save_state, keeper.average.save))

    with tracker, bar:
        model.train()
        for step in range(progress.step + 1, progress.steps + 1):
            start = time.perf_counter()
            batches = [supply.next() for _ in range(settings.gradient_accumulation_steps)]
            waited = time.perf_counter() - start
            _seed(accelerator, settings.seed, step)
            outcome = stepper(batches, schedule(step), step / progress.steps)
            keeper.average.update(step)
            meter.add(step, outcome, batches, waited, time.perf_counter() - start)
            progress.step = step
            bar.update()

            last = step == progress.steps
            logging, evaluating, saving = (
                last or step % every == 0
                for every in (settings.logging_steps, settings.eval_steps, settings.save_steps)
            )
            evaluating &= bool(task.evaluation.streams)
            saving |= evaluating and not progress.feeds  # a model never stands without a checkpoint to guard it
            if logging or evaluating or saving or step % SETTLE_STEPS == 1:
                meter.settle()
                supply.settle()
            if evaluating or saving:
                keeper.refresh()
            try:
                reports = evaluate() if evaluating else {}
            except UserError:
                if not last:  # a broken evaluation set should not cost the steps since the last checkpoint
                    save()
                raise
            scores = {f"eval/{n}/{key}": value for n, r in reports.items() for key, value in r.metrics.items()}
            if logging or evaluating:
                figures = meter.figures() | supply.figures() | scores
                figures |= {"train/learning_rate": schedule(step), "train/epoch": step / progress.steps_per_epoch}
                on_main(partial(tracker.log, step, figures, reports, task.pictures if evaluating or last else dict))
                bar.set_postfix(loss=progress.health.smoothed_loss, refresh=False)
            if evaluating or (saving and not task.evaluation.streams):
                on_main(partial(keeper.offer, step, scores))
            if saving:  # last, so that a checkpoint implies that its step was logged and its model kept
                save()
    if accelerator.is_main_process:
        if supply.tally.skips:
            say(supply.tally.summary())
        say(keeper.summary())
    accelerator.end_training()


def _seed(accelerator: Accelerator, *position: int) -> None:
    """Dropout and augmentation follow from the step, so no generator's state needs saving."""
    seed = int(np.random.SeedSequence([*position, accelerator.process_index]).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if accelerator.device.type == "cuda":
        torch.cuda.manual_seed(seed)
