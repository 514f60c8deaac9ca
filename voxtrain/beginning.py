"""Begin a run, new or resumed: say what is in use, refuse what cannot change, and explain what did."""

import json
import math
import uuid
from pathlib import Path

import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer

from voxtrain.checkpoints import Progress, load_state
from voxtrain.compilation import compiler_options
from voxtrain.data.corpus import Shards
from voxtrain.data.errors import UserError
from voxtrain.data.stream import Stream
from voxtrain.processes import on_main, say
from voxtrain.settings import Settings, flatten, without_secrets
from voxtrain.supply import Supply
from voxtrain.task import Task

# Of the shared settings, only these change how a window of rows is cut into batches. Any of a script's own may.
SHAPE_BATCHES = {"train_weights", "min_seconds", "max_seconds", "shuffle_window"}
SHARDS = "the shards of --train_data"  # not every checkpoint of format 1 records them


def begin(
    accelerator: Accelerator,
    settings: Settings,
    optimizer: AcceleratedOptimizer,
    task: Task,
    supply: Supply,
    checkpoint: Path | None,
) -> Progress:
    """The progress of a new run, or that of `checkpoint`, whose state is then loaded."""
    identity = {
        "task": settings.task,
        "training data (--train_data)": _fingerprints(task.stream),
        SHARDS: [corpus.shape for corpus in task.stream.corpora if isinstance(corpus, Shards)],
        "--unlabeled_data": task.unlabeled and _fingerprints(task.unlabeled),
        "--optim": settings.optim,
        "--seed": settings.seed,
        **{f"--features.{name}": value for name, value in vars(settings.features).items()},
        **task.identity,
    }
    identity = json.loads(json.dumps(identity))  # as a checkpoint would give it back
    saved = on_main(lambda: Progress.read(checkpoint)) if checkpoint else None
    per_epoch = saved.steps_per_epoch if saved else supply.steps_per_epoch
    steps = settings.max_steps or math.ceil(settings.num_train_epochs * per_epoch)
    progress = Progress(
        on_main(lambda: uuid.uuid4().hex[:12]), identity, without_secrets(flatten(settings)), per_epoch, steps
    )
    if checkpoint and saved:
        _refuse_another_run(saved, progress, checkpoint)
        load_state(accelerator, optimizer, checkpoint)
        progress.step, progress.health, progress.feeds = saved.step, saved.health, saved.feeds
        progress.plateau, progress.judged = saved.plateau, saved.judged
        if checkpoint.parent.samefile(Path(str(settings.output_dir)).expanduser()):  # otherwise it is a branch
            progress.run_id = saved.run_id
    _describe(accelerator, settings, task, supply, progress)
    if saved:
        say(f"Resuming from {checkpoint}.")
        _explain_changes(saved, progress, supply)
    return progress


def _fingerprints(stream: Stream) -> list[str]:
    return [f"{corpus.survey.rows} rows, {corpus.survey.fingerprint}" for corpus in stream.corpora]


def _refuse_another_run(saved: Progress, now: Progress, checkpoint: Path) -> None:
    differences = [
        f"  {name}: was {str(saved.identity.get(name))[:300]}, is now {str(value)[:300]}\n"
        for name, value in now.identity.items()
        if saved.identity.get(name, value if name == SHARDS else None) != value
    ]
    if any(name in line for line in differences for name in ("--train_data", "--unlabeled_data")):
        differences.append(f"  The run began on {' '.join(saved.settings['train_data']) or 'the demo corpus'}.\n")
    if differences:
        raise UserError(
            f"{checkpoint} belongs to a different run.\n{''.join(differences)}"
            "Use the same settings and data to resume it, or choose another --output_dir."
        )


def _explain_changes(saved: Progress, now: Progress, supply: Supply) -> None:
    changed = {name for name, value in now.settings.items() if saved.settings.get(name, value) != value}
    for name in sorted(changed - {"output_dir", "resume_from_checkpoint"}):
        say(f"--{name} changed from {saved.settings[name]} to {now.settings[name]}.")
    if now.step < now.steps != saved.steps:
        say(f"The run now ends at step {now.steps}, not {saved.steps}: schedules are stretched to the new end.")
    if abs(supply.steps_per_epoch / now.steps_per_epoch - 1) > 0.01:
        epochs = (now.steps - now.step) / supply.steps_per_epoch
        say(f"An epoch now takes about {supply.steps_per_epoch:,.0f} steps, so what is left is {epochs:,.1f} epochs.")
    harmless = Settings.__dataclass_fields__.keys() - SHAPE_BATCHES
    if note := supply.restore(saved.feeds, same_plan=changed <= harmless):
        say(note)


def _describe(accelerator: Accelerator, settings: Settings, task: Task, supply: Supply, progress: Progress) -> None:
    device, corpora = accelerator.device, task.stream.corpora
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} thread(s)"
    precision = accelerator.mixed_precision.replace("no", "fp32")
    compiler = compiler_options(settings).get("backend", "not compiled")
    say(f"Processes:  {accelerator.num_processes} × {name}, {supply.feed.workers} loader worker(s) each")
    say(f"Precision:  {precision}, {compiler}")
    say(f"Parameters: {sum(parameter.numel() for parameter in task.plain_model.parameters()):,}")
    for corpus in corpora:
        say(f"Training:   {corpus.name}, {corpus.survey.rows:,} rows")
    for corpus in task.unlabeled.corpora if task.unlabeled else ():
        say(f"Unlabelled: {corpus.name}, {corpus.survey.rows:,} rows")
    for label, stream in task.evaluation.streams.items():
        say(f"Evaluation: {label} = {stream.corpora[0].name}, {stream.corpora[0].survey.rows:,} rows")
        if stream.corpora[0].survey.fingerprint in {corpus.survey.fingerprint for corpus in corpora}:
            say(f"'{label}' is the training data itself, so its score says nothing of new recordings.")
    hours, epochs = supply.estimate.seconds / 3600, progress.steps / progress.steps_per_epoch
    say(f"Steps:      {progress.steps:,}, about {epochs:,.1f} epochs of {hours:,.2f} hours")
