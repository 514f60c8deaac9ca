"""The stream of batches: window of rows → headers → plan → decode.

Every random choice comes from the seed, the lane and the window's number. So a position is only the cursors at the
start of a window and the count of batches taken from it, and resuming decodes nothing twice.
"""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from voxtrain.data.audio import Clip, Decoder
from voxtrain.data.batching import Batch, by_seconds, load_batch
from voxtrain.data.corpus import Corpus, Lane
from voxtrain.data.errors import UnusableRow
from voxtrain.data.rows import Row, Skip
from voxtrain.data.tally import Tally
from voxtrain.data.windows import Cursor, Reader, Windows


class Position(NamedTuple):
    """Where a lane goes on from."""

    cursors: tuple[Cursor, ...]
    window: int = 0
    taken: int = 0


class Delivery(NamedTuple):
    batch: Batch  # empty where all that was read was unusable
    position: Position  # just after this batch
    examined: list[int]  # rows of each corpus looked at since the last delivery


class Estimate(NamedTuple):
    """Of one epoch, scaled up from its first window."""

    batches: float
    seconds: float
    decoded_bytes: float


@dataclass
class Stream:
    """What to read and how to batch it. Its functions are all that a task adds."""

    corpora: Sequence[Corpus]
    sample_rate: int
    prepare: Callable[[Clip, np.random.Generator], Clip]  # sets targets, speed or crop; may raise UnusableRow
    group: Callable[[list[Clip], np.random.Generator], list[list[Clip]]]
    weights: Sequence[float] | None = None
    min_seconds: float = 0.0
    max_seconds: float = math.inf
    window: int = 2048  # rows
    seed: int = 0
    # Makes a window from as many plain ones as it needs. Without it, a window is the next rows.
    gather: Callable[[Iterator[list[Row]], np.random.Generator], list[Row]] | None = None

    @property
    def start(self) -> Position:
        return Position((Cursor(),) * len(self.corpora))

    def deliveries(self, lane: Lane, position: Position, decoder: Decoder, once: bool = False) -> Iterator[Delivery]:
        """One lane's batches from `position` on: epoch after epoch, or to the end of this one."""
        windows, taken = self._windows(lane, position), position.taken
        for number in count(position.window):
            if windows.turn_epoch() and once:
                return
            cursors = tuple(reader.cursor for reader in windows.readers)
            rng = np.random.default_rng([self.seed, lane.number, number, 1])
            rows = self._read(windows, number, rng)
            plan, skipped = self._plan(*self._probe(rows, decoder), rng)
            examined = self._by_corpus(rows)
            for index, clips in list(enumerate(plan or [[]]))[taken:]:
                batch = load_batch(clips, decoder)
                batch.skipped += skipped
                yield Delivery(batch, Position(cursors, number, index + 1), examined)
                skipped, examined = [], [0] * len(cursors)
            taken = 0
            rows.clear()  # or two windows' audio would be held at once
            plan.clear()

    def estimate(self, tally: Tally) -> Estimate:
        """Also stops a run on a broken corpus before it starts."""
        windows, examined, rng = self._windows(Lane(), self.start), 0, np.random.default_rng(self.seed)
        for number in count():
            windows.turn_epoch()
            rows = self._read(windows, number, rng)
            clips, skipped = self._probe(rows, Decoder())
            plan, skipped = self._plan(clips, skipped, rng)
            tally.add(skipped, self._by_corpus(rows))
            examined += len(rows)
            if plan:
                break
        scale = sum(corpus.survey.rows for corpus in self.corpora) / examined
        used = {id(clip.row) for batch in plan for clip in batch}
        whole = [clip for clip in clips if id(clip.row) in used]
        seconds, frames = sum(clip.seconds for clip in whole), sum(clip.frames for clip in whole)
        return Estimate(scale * len(plan), scale * seconds, scale * 4 * frames)

    def _read(self, windows: Windows, number: int, rng: np.random.Generator) -> list[Row]:
        return self.gather(windows.onward(number), rng) if self.gather else windows.read(number)

    def _by_corpus(self, rows: list[Row]) -> list[int]:
        return [sum(row.corpus == index for row in rows) for index in range(len(self.corpora))]

    def _windows(self, lane: Lane, position: Position) -> Windows:
        pairs = enumerate(zip(self.corpora, position.cursors, strict=True))
        readers = [Reader(corpus, index, lane, self.seed, cursor) for index, (corpus, cursor) in pairs]
        return Windows(readers, self.weights, self.window)

    def _probe(self, rows: list[Row], decoder: Decoder) -> tuple[list[Clip], list[Skip]]:
        clips, skipped = [], []
        for row in rows:
            try:
                clip = decoder.probe(row, self.sample_rate)
            except UnusableRow as error:
                skipped.append(Skip.of(row, error))
                continue
            if self.min_seconds <= clip.seconds <= self.max_seconds:
                clips.append(clip)
            else:
                limit = "under --min_seconds" if clip.seconds < self.min_seconds else "over --max_seconds"
                skipped.append(Skip.of(row, f"{limit}: {clip.seconds:g} s", fault=False))
        return clips, skipped

    def _plan(
        self, clips: list[Clip], skipped: list[Skip], rng: np.random.Generator
    ) -> tuple[list[list[Clip]], list[Skip]]:
        prepared = []
        for index in rng.permutation(len(clips)):
            try:
                prepared.append(self.prepare(clips[index], rng))
            except UnusableRow as error:
                skipped.append(Skip.of(clips[index].row, error))
        plan = self.group(prepared, rng)
        return [plan[index] for index in rng.permutation(len(plan))], skipped


def in_one_pass(
    corpus: Corpus,
    sample_rate: int,
    seconds: float,
    prepare: Callable[[Clip], Clip],
    only: Container[str] | None = None,
    cut: Callable[[Clip], list[Clip]] = lambda clip: [clip],
) -> Stream:
    """Batches of `seconds` with nothing random in their clips, of all rows or `only` those with these ids."""

    def group(clips: list[Clip], _: np.random.Generator) -> list[list[Clip]]:
        return by_seconds([part for clip in clips for part in cut(clip)], seconds)

    def gather(windows: Iterator[list[Row]], _: np.random.Generator) -> list[Row]:
        return [row for row in next(windows) if only is None or row.id in only]

    return Stream([corpus], sample_rate, lambda clip, _: prepare(clip), group, gather=gather)
