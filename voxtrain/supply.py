"""The training batches of one process, and the account of the rows that were left out."""

from collections.abc import Sequence
from pathlib import Path

from accelerate import Accelerator
from accelerate.utils import gather_object

from voxtrain.data.batching import Batch
from voxtrain.data.feed import Feed
from voxtrain.data.rows import Skip
from voxtrain.data.stream import Stream
from voxtrain.data.tally import Tally
from voxtrain.processes import loader_workers, local_processes, on_main, say
from voxtrain.settings import Settings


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
    def __init__(self, accelerator: Accelerator, settings: Settings, stream: Stream, skipped: Path) -> None:
        self.tally = Tally(stream.corpora, settings.max_unusable_share, skipped)
        self.estimate = on_main(lambda: stream.estimate(self.tally))
        if self.tally.skips:
            say(self.tally.summary())
        ranks, workers = accelerator.num_processes, loader_workers(settings)
        self.steps_per_epoch = self.estimate.batches / (ranks * settings.gradient_accumulation_steps)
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

    def figures(self) -> dict[str, float]:
        return {
            "data/unusable_rows": self.tally.faults,
            "data/filtered_rows": len(self.tally.skips) - self.tally.faults,
        }
