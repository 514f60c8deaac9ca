"""W&B and TensorBoard. Either may fail at any moment, and training goes on without it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator

from voxtrain.checkpoints import Progress
from voxtrain.data.errors import UserError
from voxtrain.processes import say
from voxtrain.settings import Settings, without_secrets
from voxtrain.task import Sound


@dataclass
class Entry:
    """What one step logs."""

    step: int
    figures: Mapping[str, float | None]
    pictures: Mapping[str, Path]
    tables: Mapping[str, list[dict[str, Any]]]
    histograms: Mapping[str, tuple[np.ndarray, np.ndarray]]


class Wandb:
    def __init__(self, accelerator: Accelerator, settings: Settings, folder: Path, progress: Progress) -> None:
        import wandb

        self.accelerator, self.wandb, self.log_model = accelerator, wandb, settings.log_model
        quiet = {"silent": True, "console": "off", "save_code": False, "disable_git": True}
        options: dict[str, Any] = {"name": settings.run_name or folder.absolute().name, "dir": str(folder)}
        options |= {"id": os.environ.get("WANDB_RUN_ID", progress.run_id), "settings": quiet}
        chosen = wandb.setup(wandb.Settings(**quiet)).settings.mode
        if chosen == "online" and wandb.login(prompt=False, verify=False):
            options["resume"] = "allow"
        elif chosen != "disabled":
            options["mode"] = "offline"
        config = without_secrets(asdict(settings))
        accelerator.init_trackers(os.environ.get("WANDB_PROJECT", "voxtrain"), config, {"wandb": options})
        self.run = accelerator.get_tracker("wandb", unwrap=True)
        # W&B drops a `step=` below the last one, as happens after a resume. As a key, it may go back.
        self.run.define_metric("*", step_metric="step")
        if chosen != "disabled":
            say(f"W&B: offline, in {folder / 'wandb'}" if self.run.offline else f"W&B: {self.run.url}")

    def log(self, entry: Entry) -> None:
        wandb = self.wandb
        media = {key: wandb.Image(str(path)) for key, path in entry.pictures.items()}
        media |= {key: wandb.Histogram(np_histogram=value) for key, value in entry.histograms.items()}
        for key, rows in entry.tables.items():
            cells = [[wandb.Audio(*v) if isinstance(v, Sound) else v for v in row.values()] for row in rows]
            media[key] = wandb.Table(columns=list(rows[0]), data=cells)
        self.accelerator.log({"step": entry.step, **entry.figures, **media})

    def summarize(self, kept: Mapping[str, Any]) -> None:
        """The summary, and so a sweep, sees the kept model's scores, and not the last ones."""
        self.run.summary.update({**kept["metrics"], "best_step": kept["step"]})

    def finish(self, model: Path | None) -> None:
        """`model` is None where the run did not reach its end."""
        if model and self.log_model:
            self.run.log_artifact(str(model), name=f"model-{self.run.id}", type="model")
        self.wandb.finish(exit_code=int(model is None))


class Tensorboard:
    def __init__(self, accelerator: Accelerator, settings: Settings, folder: Path, progress: Progress) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise UserError("--report_to tensorboard needs its extra: pip install tensorboard") from None
        # Steps that were logged after the checkpoint are hidden, since they are about to be taken again.
        self.writer = SummaryWriter(str(folder / "tensorboard"), purge_step=progress.step + progress.judged)
        say(f"TensorBoard: {folder / 'tensorboard'}")

    def log(self, entry: Entry) -> None:
        from matplotlib.image import imread

        writer, step = self.writer, entry.step
        for key, value in entry.figures.items():
            writer.add_scalar(key, np.nan if value is None else value, step)
        for key, path in entry.pictures.items():
            writer.add_image(key, imread(path), step, dataformats="HWC")
        for key, (counts, edges) in entry.histograms.items():
            sums = [float(counts @ edges[1:] ** power) for power in (0, 1, 2)]
            writer.add_histogram_raw(key, edges[0], edges[-1], *sums, edges[1:].tolist(), counts.tolist(), step)  # type: ignore[call-arg]
        for key, rows in entry.tables.items():  # indented, so that its Markdown leaves users' text as it is
            cells = (f"{name}: {value!r}" for row in rows for name, value in row.items() if isinstance(value, str))
            writer.add_text(key, "".join(f"    {cell}\n" for cell in cells), step)
        writer.flush()

    def summarize(self, kept: Mapping[str, Any]) -> None:
        self.writer.add_scalar("best_step", kept["step"], kept["step"])

    def finish(self, model: Path | None) -> None:
        self.writer.close()


class Dashboard:
    """Passes calls on to the one that `--report_to` names, until it fails."""

    def __init__(self) -> None:
        self.name = ""
        self.board: Any = None

    def start(self, accelerator: Accelerator, settings: Settings, folder: Path, progress: Progress) -> None:
        self.name, kind = {"wandb": ("W&B", Wandb), "tensorboard": ("TensorBoard", Tensorboard)}[settings.report_to]
        with self._may_fail():
            self.board = kind(accelerator, settings, folder, progress)

    def call(self, method: str, argument: object) -> None:
        if self.board:
            with self._may_fail():
                getattr(self.board, method)(argument)

    @contextmanager
    def _may_fail(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # no dashboard is worth a run
            self.board = None
            say(f"{self.name} failed, and training goes on without it: {error}")
