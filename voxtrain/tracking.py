"""Send the same figures to `metrics.jsonl`, `plots/` and W&B. Only the main process starts and logs."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import soundfile
from accelerate import Accelerator

from voxtrain import storage
from voxtrain.checkpoints import Progress
from voxtrain.processes import say
from voxtrain.settings import Settings, as_recipe
from voxtrain.task import Report, Sound

REDRAW_SECONDS = 120


class Tracker:
    def __init__(self, accelerator: Accelerator, folder: Path) -> None:
        self.accelerator, self.folder, self.drawn = accelerator, folder, time.monotonic()
        self.metrics, self.plots = folder / "metrics.jsonl", folder / "plots"
        self.wandb: Any = None

    def start(self, settings: Settings, progress: Progress) -> None:
        """Forgets what was logged after the checkpoint, since those steps are about to be taken again."""
        self.plots.mkdir(exist_ok=True)
        kept = [json.dumps(record) + "\n" for record in self._records() if record["step"] <= progress.step]
        storage.write_text(self.metrics, "".join(kept))
        storage.write_text(self.folder / "config.yaml", as_recipe(settings))
        if settings.report_to == "wandb":
            self._start_wandb(progress.run_id, settings.run_name or self.folder.absolute().name, asdict(settings))

    def _start_wandb(self, run_id: str, name: str, config: Mapping[str, Any]) -> None:
        with self._wandb_may_fail():
            import wandb

            quiet = {"silent": True, "console": "off", "save_code": False, "disable_git": True}
            options: dict[str, Any] = {"id": run_id, "name": name, "dir": str(self.folder), "settings": quiet}
            chosen = wandb.setup(wandb.Settings(**quiet)).settings.mode
            if chosen == "online" and wandb.login(prompt=False, verify=False):
                options["resume"] = "allow"
            elif chosen != "disabled":
                options["mode"] = "offline"
            project = os.environ.get("WANDB_PROJECT", "voxtrain")
            self.accelerator.init_trackers(project, dict(config), {"wandb": options})
            run = self.accelerator.get_tracker("wandb", unwrap=True)
            # W&B drops a `step=` below the last one, as happens after a resume. As a key, it may go back.
            run.define_metric("*", step_metric="step")
            self.wandb = wandb
            if chosen != "disabled":
                say(f"W&B: offline, in {self.folder / 'wandb'}" if run.offline else f"W&B: {run.url}")

    def log(
        self, step: int, figures: Mapping[str, float], reports: Mapping[str, Report], draw: Callable[[], dict[str, Any]]
    ) -> None:
        """`draw` makes pictures of the model itself."""
        record = {"step": step} | {name: value if math.isfinite(value) else None for name, value in figures.items()}
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        drawn = {f"model/{title}": figure for title, figure in draw().items()}
        drawn |= {f"eval/{name}/{title}": figure for name, r in reports.items() for title, figure in r.figures.items()}
        pictures = {key: self.plots / (key.partition("/")[2].replace("/", "_") + ".png") for key in drawn}
        for key, figure in drawn.items():
            figure.savefig(pictures[key])
        for name, report in reports.items():
            if report.samples:
                self._write_samples(name, report.samples)
        if self.wandb:
            with self._wandb_may_fail():
                media = {key: self.wandb.Image(str(path)) for key, path in pictures.items()}
                media |= {f"eval/{name}/samples": self._table(r.samples) for name, r in reports.items() if r.samples}
                self.accelerator.log(record | media)
        if time.monotonic() - self.drawn > REDRAW_SECONDS:
            self.draw()

    def draw(self) -> None:
        from voxtrain.plots import curves

        for group, figure in curves(list(self._records())).items():
            figure.savefig(self.plots / f"{group}.png")
        self.drawn = time.monotonic()

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self.accelerator.is_main_process:
            with suppress(OSError):  # a full disk has been reported already
                self.draw()
        if self.wandb:
            with self._wandb_may_fail():
                self.wandb.finish(exit_code=int(error is not None))
        self.accelerator.trackers.clear()

    def _write_samples(self, name: str, samples: list[dict[str, Any]]) -> None:
        rows = [{key: value for key, value in row.items() if key != "recording"} for row in samples]
        for number, row in enumerate(rows):
            for key, value in row.items():
                if isinstance(value, Sound):
                    row[key] = f"{name}_{number:02}_{key}.wav"
                    soundfile.write(self.plots / row[key], *value)
        storage.write_text(self.plots / f"{name}_samples.json", json.dumps(rows, indent=1, ensure_ascii=False))

    def _table(self, rows: list[dict[str, Any]]) -> Any:
        cells = [[self.wandb.Audio(*v) if isinstance(v, Sound) else v for v in row.values()] for row in rows]
        return self.wandb.Table(columns=list(rows[0]), data=cells)

    def _records(self) -> Iterator[dict[str, Any]]:
        if self.metrics.exists():
            for line in self.metrics.read_bytes().splitlines():
                with suppress(ValueError):  # a kill can cut the last line short
                    yield json.loads(line)

    @contextmanager
    def _wandb_may_fail(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # no dashboard is worth a run
            self.wandb = None
            say(f"W&B failed, and training goes on without it: {error}")
