"""Evaluate every row exactly once, whatever the number of processes and workers."""

import heapq
import zlib
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from voxtrain.data.feed import Feed
from voxtrain.data.tally import Tally
from voxtrain.processes import loader_workers, on_main
from voxtrain.settings import Settings
from voxtrain.supply import report_skips
from voxtrain.task import Evaluation, Report, Sound

SAMPLES = 16  # rows in the table; the same ones every time


class Evaluator:
    def __init__(self, accelerator: Accelerator, settings: Settings, evaluation: Evaluation, skipped: Path) -> None:
        self.accelerator, self.settings, self.evaluation = accelerator, settings, evaluation
        self.tallies, self.shown = {}, {}
        for name, stream in evaluation.streams.items():
            self.tallies[name] = Tally(stream.corpora, settings.max_unusable_share, skipped)
            ids = (row.id for row in stream.corpora[0].labels())
            self.shown[name] = set(heapq.nsmallest(SAMPLES, ids, key=lambda id: zlib.crc32(id.encode())))
            first = next(Feed(stream).deliveries(once=True))  # a broken set should stop the run now, not in an hour
            report_skips(self.tallies[name], first.batch.skipped, [0])

    def __call__(self) -> dict[str, Report]:
        """Reports by set, on the main process. The others get none."""
        results = {name: self._predict(name) for name in self.evaluation.streams}
        reports = {}

        def score() -> None:
            for name, rows in results.items():
                reports[name] = self.evaluation.score(rows)
                if columns := self.evaluation.sample_columns:
                    samples = [row for row in rows if row["id"] in self.shown[name]][:SAMPLES]
                    keys = ["id", *columns, *(["recording"] if self.settings.log_audio else [])]
                    reports[name].samples = [{key: row[key] for key in keys} for row in samples]

        on_main(score)
        return reports

    @torch.no_grad()
    def _predict(self, name: str) -> list[dict[str, Any]]:
        stream, accelerator = self.evaluation.streams[name], self.accelerator
        feed = Feed(stream, accelerator.process_index, accelerator.num_processes, loader_workers(self.settings))
        results, skipped, examined = [], [], 0
        for batch, _, (rows,) in feed.deliveries(once=True):
            skipped += batch.skipped
            examined += rows
            predictions = self.evaluation.predict(batch.to(accelerator.device)) if batch.clips else []
            for clip, audio, result in zip(batch.clips, batch.audio, predictions, strict=True):
                if self.settings.log_audio and clip.row.id in self.shown[name]:
                    result["recording"] = Sound(audio[: clip.samples].numpy().copy(), stream.sample_rate)
                results.append(result | {"id": clip.row.id})
        report_skips(self.tallies[name], skipped, [examined])
        return sorted(gather_object(results), key=lambda result: result["id"])
