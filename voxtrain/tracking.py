"""Send the same figures to `metrics.jsonl`, `plots/` and the dashboard. Only the main process starts and logs."""

import io
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import soundfile
from accelerate import Accelerator

from voxtrain import storage
from voxtrain.checkpoints import Progress
from voxtrain.dashboards import Dashboard, Entry
from voxtrain.settings import Settings, as_recipe
from voxtrain.task import Report, Sound
from voxtrain.watching import Layers

REDRAW_SECONDS = 120


class Tracker:
    def __init__(self, accelerator: Accelerator, settings: Settings, folder: Path) -> None:
        self.accelerator, self.settings, self.folder, self.drawn = accelerator, settings, folder, time.monotonic()
        self.metrics, self.plots, self.dashboard = folder / "metrics.jsonl", folder / "plots", Dashboard()

    def start(self, progress: Progress) -> None:
        """Forgets what was logged after the checkpoint, since those steps are about to be taken again."""
        self.plots.mkdir(exist_ok=True)
        kept = [record for record in self._records() if record["step"] < progress.step + progress.judged]
        storage.write_text(self.metrics, "".join(json.dumps(record) + "\n" for record in kept))
        storage.write_text(self.folder / "config.yaml", as_recipe(self.settings))
        if self.settings.report_to != "none":
            self.dashboard.start(self.accelerator, self.settings, self.folder, progress)

    def log(
        self,
        step: int,
        figures: Mapping[str, float],
        reports: Mapping[str, Report],
        draw: Callable[[], dict[str, Any]],
        layers: Layers | None,
    ) -> None:
        """`draw` makes pictures of the model itself."""
        figures = {**figures, **(layers.norms if layers else {})}
        record = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step} | record) + "\n")
        drawn = {f"model/{title}": figure for title, figure in draw().items()}
        drawn |= {"model/layers": layers.figure()} if layers else {}
        drawn |= {f"eval/{name}/{title}": figure for name, r in reports.items() for title, figure in r.figures.items()}
        pictures = {key: self.plots / (key.partition("/")[2].replace("/", "_") + ".png") for key in drawn}
        for key, figure in drawn.items():
            figure.savefig(pictures[key])
        for name, report in reports.items():
            if report.samples:
                self._write_samples(name, report.samples)
        tables = {f"eval/{name}/samples": report.samples for name, report in reports.items() if report.samples}
        self.dashboard.call("log", Entry(step, record, pictures, tables, layers.histograms if layers else {}))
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
        self.dashboard.call("finish", None if error else self.folder / "model")
        self.accelerator.trackers.clear()
        if self.accelerator.is_main_process:
            with suppress(OSError):  # a full disk has been reported already
                self.draw()

    def _write_samples(self, name: str, samples: list[dict[str, Any]]) -> None:
        rows = [{key: value for key, value in row.items() if key != "recording"} for row in samples]
        for number, row in enumerate(rows):
            for key, value in row.items():
                if isinstance(value, Sound):
                    row[key] = f"{name}_{number:02}_{key}.wav"
                    soundfile.write(wav := io.BytesIO(), *value, format="WAV")  # so that a full disk is an OSError
                    (self.plots / row[key]).write_bytes(wav.getvalue())
        storage.write_text(self.plots / f"{name}_samples.json", json.dumps(rows, indent=1, ensure_ascii=False))

    def _records(self) -> Iterator[dict[str, Any]]:
        if self.metrics.exists():
            for line in self.metrics.read_bytes().splitlines():
                with suppress(ValueError):  # a kill can cut the last line short
                    yield json.loads(line)
