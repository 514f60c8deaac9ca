"""Evaluate every row exactly once, whatever the number of processes and workers."""

import bisect
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from voxtrain.data.feed import Feed
from voxtrain.data.rows import Skip
from voxtrain.data.stream import Delivery
from voxtrain.data.tally import Tally
from voxtrain.processes import loader_workers, on_main
from voxtrain.settings import Settings
from voxtrain.stopping import Stop
from voxtrain.supply import report_skips
from voxtrain.task import Evaluation, Report, Sound

SAMPLES = 16  # rows in the table; the same ones every time


def _lot(result: dict[str, Any]) -> int:
    return zlib.crc32(result["id"].encode())


class Evaluator:
    def __init__(
        self, accelerator: Accelerator, settings: Settings, evaluation: Evaluation, skipped: Path, stop: Stop
    ) -> None:
        self.accelerator, self.settings, self.evaluation, self.stop = accelerator, settings, evaluation, stop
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
                rows = self.evaluation.assemble(rows)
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
        for batch, _, (rows,) in self._until_stopped(feed):
            skipped += batch.skipped
            examined += rows
            predictions = self.evaluation.predict(batch.to(accelerator.device)) if batch.clips else []
            for clip, audio, result in zip(batch.clips, batch.audio, predictions, strict=True):
                results.append(result := result | {"id": clip.row.id})
                if self.settings.log_audio and self.evaluation.sample_columns:
                    if clip.parts > 1 and clip.first > round(clip.row.start * clip.file_rate):
                        continue  # of a long recording, the start is attached
                    result["recording"] = Sound(audio[: clip.samples].numpy().copy(), stream.sample_rate)
                    bisect.insort(audible, result, key=_lot)
                    if len(audible) > SAMPLES:  # only those that may be shown keep their audio
                        del audible.pop()["recording"]
        self.stop.check()
        report_skips(self.tallies[name], skipped, [examined])
        return sorted(gather_object(results), key=lambda result: result["id"])

    def _until_stopped(self, feed: Feed) -> Iterator[Delivery]:
        """A launcher's grace period is too short for a whole evaluation. The resumed run does it again."""
        deliveries = feed.deliveries(once=True)
        while not self.stop.reason:
            delivery = None
            with self.stop.reading():
                delivery = next(deliveries, None)
            if delivery is None:
                return
            yield delivery
