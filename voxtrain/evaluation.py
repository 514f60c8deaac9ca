"""Evaluate every row exactly once, whatever the number of processes and workers."""

import bisect
import zlib
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from voxtrain.data.feed import Feed
from voxtrain.data.rows import Skip
from voxtrain.data.tally import Tally
from voxtrain.processes import loader_workers, on_main
from voxtrain.settings import Settings
from voxtrain.supply import report_skips
from voxtrain.task import Evaluation, Report, Sound

SAMPLES = 16  # rows in the table; the same ones every time


def _lot(result: dict[str, Any]) -> int:
    return zlib.crc32(result["id"].encode())


class Evaluator:
    def __init__(self, accelerator: Accelerator, settings: Settings, evaluation: Evaluation, skipped: Path) -> None:
        self.accelerator, self.settings, self.evaluation = accelerator, settings, evaluation
        self.tallies = {}
        for name, stream in evaluation.streams.items():
            self.tallies[name] = Tally(stream.corpora, settings.max_unusable_share, skipped)
            first = next(Feed(stream).deliveries(once=True))  # a broken set should stop the run now, not in an hour
            report_skips(self.tallies[name], first.batch.skipped, first.examined)

    def __call__(self) -> dict[str, Report]:
        """Reports by set, on the main process. The others get none."""
        results = {name: self._predict(name) for name in self.evaluation.streams}
        reports = {}

        def score() -> None:
            for name, rows in results.items():
                reports[name] = self.evaluation.score(name, rows)
                if columns := self.evaluation.sample_columns:
                    keys = ["id", *columns, *(["recording"] if self.settings.log_audio else [])]
                    reports[name].samples = [
                        {key: row[key]() if callable(row[key]) else row[key] for key in keys}
                        for row in sorted(rows, key=_lot)[:SAMPLES]
                    ]

        on_main(score)
        return reports

    @torch.no_grad()
    def _predict(self, name: str) -> list[dict[str, Any]]:
        stream, accelerator = self.evaluation.streams[name], self.accelerator
        feed = Feed(stream, accelerator.process_index, accelerator.num_processes, loader_workers(self.settings))
        results, audible, skipped, examined = [], list[dict[str, Any]](), list[Skip](), 0
        for batch, _, (rows,) in feed.deliveries(once=True):
            skipped += batch.skipped
            examined += rows
            predictions = self.evaluation.predict(batch.to(accelerator.device)) if batch.clips else []
            for clip, audio, result in zip(batch.clips, batch.audio, predictions, strict=True):
                results.append(result := result | {"id": clip.row.id})
                if self.settings.log_audio and self.evaluation.sample_columns:
                    result["recording"] = Sound(audio[: clip.samples].numpy().copy(), stream.sample_rate)
                    bisect.insort(audible, result, key=_lot)
                    if len(audible) > SAMPLES:  # only those that may be shown keep their audio
                        del audible.pop()["recording"]
        report_skips(self.tallies[name], skipped, [examined])
        return sorted(gather_object(results), key=lambda result: result["id"])
