"""Run a stream's lanes in loader workers, and remember how far each has been consumed.

The loader is not given to `accelerator.prepare`, which would shard it a second time and lose rows.
"""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from voxtrain.data.audio import CachingDecoder, Decoder
from voxtrain.data.corpus import Lane
from voxtrain.data.errors import UserError
from voxtrain.data.stream import Delivery, Position, Stream
from voxtrain.data.windows import Cursor


@dataclass
class _Lanes(IterableDataset):
    stream: Stream
    starts: Sequence[tuple[Lane, Position]]  # one for each worker
    cache: bool
    once: bool

    def __iter__(self) -> Iterator[Delivery | UserError]:
        worker = get_worker_info()
        lane, position = self.starts[worker.id if worker else 0]
        try:
            yield from self.stream.deliveries(lane, position, CachingDecoder() if self.cache else Decoder(), self.once)
        except UserError as error:
            yield error  # raised in a worker, it would reach the user wrapped in a traceback


def _ignore_stop_signals(_: int) -> None:
    """Launchers and terminals signal every process, and a worker that died would cost its trainer the checkpoint.

    Only a SIGTERM from the trainer itself counts, because that is how a worker is ended.
    """
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    trainer = os.getppid()

    def listen() -> None:
        while os.getppid() == trainer:
            if (received := signal.sigtimedwait([signal.SIGTERM], 0.5)) and received.si_pid == trainer:
                break
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()


def _unchanged(item: Any) -> Any:
    return item


class Feed:
    """One process's deliveries. Workers read ahead, but `state` counts only what has been handed out."""

    def __init__(self, stream: Stream, rank: int = 0, ranks: int = 1, workers: int = 0, pin: bool = False) -> None:
        self.stream, self.workers, self.pin = stream, workers, pin
        each = max(1, workers)
        self.lanes = [Lane(worker * ranks + rank, each * ranks) for worker in range(each)]
        self.positions = [stream.start] * each
        self.turn = 0  # the lane that delivers next

    def deliveries(self, cache: bool = False, once: bool = False) -> Iterator[Delivery]:
        starts = list(zip(self.lanes, self.positions, strict=True))
        lanes = _Lanes(self.stream, starts[self.turn :] + starts[: self.turn], cache, once)
        for item in DataLoader(
            lanes,
            batch_size=None,
            num_workers=self.workers,
            collate_fn=_unchanged,
            worker_init_fn=_ignore_stop_signals,
            pin_memory=self.pin,
            prefetch_factor=8 if self.workers else None,  # enough to cover the headers of a new window
            multiprocessing_context="fork" if self.workers else None,  # workers share the listings, and take closures
        ):
            if isinstance(item, UserError):
                raise item
            self.positions[self.turn] = item.position
            self.turn = (self.turn + 1) % len(self.lanes)
            yield item

    def state(self) -> dict[str, Any]:
        return {"turn": self.turn, "positions": list(self.positions)}

    def restore(self, states: Sequence[dict[str, Any]], same_plan: bool) -> str | None:
        """Go on from all processes' states. Where that cannot be exact, say what happens instead."""
        saved = [
            [Position(tuple(Cursor(*cursor) for cursor in cursors), *rest) for cursors, *rest in state["positions"]]
            for state in states
        ]
        if len(saved[0]) != len(self.lanes) or len(saved) * len(saved[0]) != self.lanes[0].total:
            everyone = [position for positions in saved for position in positions]
            by_corpus = zip(*(position.cursors for position in everyone), strict=True)
            cursors = tuple(Cursor(max(cursor.epoch for cursor in group) + 1) for group in by_corpus)
            self.positions = [Position(cursors, max(position.window for position in everyone) + 1)] * len(self.lanes)
            return "The number of processes or workers changed, so the data goes on from the start of a new epoch."
        rank = self.lanes[0].number
        self.positions, self.turn = saved[rank], states[rank]["turn"]
        if not same_plan:
            self.positions = [position._replace(taken=0) for position in self.positions]
            return "Batches are made differently now, so the current shuffle window is read again from its start."
        return None
