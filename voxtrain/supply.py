"""The training batches of one process, and the account of the rows that were left out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import gather_object

from voxtrain.data.batching import Batch
from voxtrain.data.feed import Feed
from voxtrain.data.rows import Skip
from voxtrain.data.stream import Stream
from voxtrain.data.tally import Tally
from voxtrain.processes import loader_workers, local_processes, on_main, say
from voxtrain.settings import Settings
from voxtrain.stopping import Stop
from voxtrain.task import Task


def report_skips(tally: Tally, skipped: Sequence[Skip], examined: Sequence[int]) -> None:
    """Add all processes' findings to the main one's tally. If that ends the run, it ends on all of them."""
    everyone = gather_object([(skipped, examined)])

    def add() -> None:
        first = not tally.skips
        totals = [sum(counts) for counts in zip(*(counts for _, counts in everyone), strict=True)]
        tally.add([skip for skips, _ in everyone for skip in skips], totals)
        if first and tally.skips:
            say(tally.summary())

    on_main(add)


class Supply:
    def __init__(self, accelerator: Accelerator, settings: Settings, task: Task, skipped: Path) -> None:
        streams = [task.stream, *([task.unlabeled] if task.unlabeled else [])]
        self.taps = [_Tap(accelerator, settings, stream, skipped) for stream in streams]
        self.tally, self.estimate, self.feed = self.taps[0].tally, self.taps[0].estimate, self.taps[0].feed
        self.steps_per_epoch = self.estimate.batches / (
            accelerator.num_processes * settings.gradient_accumulation_steps
        )
        self._commit()

    def take(self, count: int, stop: Stop) -> list[Batch]:
        """One step's batches. If any process cannot get them, or has been told to stop, all raise and none moves on."""
        batches = []
        with stop.reading():
            for _ in range(0 if stop.reason else count):
                batch, *unlabeled = (tap.next() for tap in self.taps)
                batches.append(replace(batch, unlabeled=unlabeled[0]) if unlabeled else batch)
        stop.check()
        self._commit()
        return batches

    def _commit(self) -> None:
        state, *unlabeled = (tap.feed.state() for tap in self.taps)
        self.state = state | {"unlabeled": unlabeled[0]} if unlabeled else state

    def states(self) -> list[dict[str, Any]]:
        """Of all processes, after the last step that was taken."""
        return gather_object([self.state])

    def restore(self, states: Sequence[dict[str, Any]], same_plan: bool) -> str | None:
        for tap in self.taps[1:]:
            tap.feed.restore([state["unlabeled"] for state in states], same_plan)
        note = self.feed.restore(states, same_plan)
        self._commit()
        return note

    def settle(self) -> None:
        for tap in self.taps:
            tap.settle()

    def figures(self) -> dict[str, float]:
        faults, skips = sum(tap.tally.faults for tap in self.taps), sum(len(tap.tally.skips) for tap in self.taps)
        return {"data/unusable_rows": faults, "data/filtered_rows": skips - faults}


class _Tap:
    """One stream's batches."""

    def __init__(self, accelerator: Accelerator, settings: Settings, stream: Stream, skipped: Path) -> None:
        self.tally = Tally(stream.corpora, settings.max_unusable_share, skipped)
        self.estimate = on_main(lambda: stream.estimate(self.tally))
        if self.tally.skips:
            say(self.tally.summary())
        ranks, workers = accelerator.num_processes, loader_workers(settings)
        self.feed = Feed(stream, accelerator.process_index, ranks, workers, pin=accelerator.device.type == "cuda")
        # Rows change lanes between epochs, so in the end each lane caches all of them.
        copies = local_processes() * len(self.feed.lanes)
        self.deliveries = self.feed.deliveries(copies * self.estimate.decoded_bytes <= settings.audio_cache_gb * 1e9)
        self.skipped: list[Skip] = []
        self.examined = [0] * len(stream.corpora)

    def next(self) -> Batch:
        barren = Tally(self.tally.corpora, self.tally.limit)
        while True:
            batch, _, examined = next(self.deliveries)
            self.skipped += batch.skipped
            self.examined = [before + more for before, more in zip(self.examined, examined, strict=True)]
            if batch.clips:
                return batch
            barren.add(batch.skipped, examined)  # if the files have gone, no step will come to settle the account

    def settle(self) -> None:
        report_skips(self.tally, self.skipped, self.examined)
        self.skipped, self.examined = [], [0] * len(self.examined)
