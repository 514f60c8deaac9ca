"""Cut one lane's share of several corpora into windows of rows, from a position that can be saved."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from voxtrain.data.corpus import Corpus, Lane
from voxtrain.data.rows import Row, weight_of

WINDOW_BYTES = 256 << 20  # of undecoded audio, where rows hold their own


class Cursor(NamedTuple):
    """A lane's next row in one corpus."""

    epoch: int = 0
    block: int = 0
    row: int = 0


class Reader:
    """One lane's way through one corpus."""

    def __init__(self, corpus: Corpus, index: int, lane: Lane, seed: int, cursor: Cursor) -> None:
        self.corpus, self.index, self.lane, self.seed = corpus, index, lane, seed
        self._seek(cursor)

    def _seek(self, cursor: Cursor) -> None:
        self.cursor, self._rows = cursor, self._from(cursor)
        self.upcoming = next(self._rows, None)  # None at the end of the epoch

    def _from(self, start: Cursor) -> Iterator[Row]:
        # Shares rotate, so that no lane stays empty when there are fewer rows than lanes.
        lane = Lane((self.lane.number + start.epoch) % self.lane.total, self.lane.total)
        blocks = self.corpus.blocks(lane, np.random.default_rng([self.seed, self.index, start.epoch]))
        for block in range(start.block, len(blocks)):
            for number, row in islice(enumerate(blocks[block]()), start.row if block == start.block else 0, None):
                self.cursor, row.corpus = Cursor(start.epoch, block, number), self.index
                yield row
        self.cursor = Cursor(start.epoch, len(blocks), 0)

    def next_epoch(self) -> None:
        self._seek(Cursor(self.cursor.epoch + 1))

    def pop(self) -> Row | None:
        row, self.upcoming = self.upcoming, next(self._rows, None)
        return row


class Windows:
    """Without weights, an epoch is every row of every corpus once. With them, each corpus repeats at its own pace."""

    def __init__(self, readers: Sequence[Reader], weights: Sequence[float] | None, size: int) -> None:
        self.readers, self.weighted = readers, weights is not None
        sizes = [reader.corpus.survey.rows for reader in readers]
        share = sum(sizes) / readers[0].lane.total
        self.size = math.ceil(share / math.ceil(share / size))  # equal windows leave no scrap at an epoch's end
        weights = weights or sizes
        self.shares = [weight / sum(weights) for weight in weights]

    def turn_epoch(self) -> bool:
        """Begin the next epoch if this one is over, and say whether it was."""
        if over := all(reader.upcoming is None for reader in self.readers):
            for reader in self.readers:
                reader.next_epoch()
        return over

    def onward(self, number: int) -> Iterator[list[Row]]:
        for following in count(number):
            self.turn_epoch()
            yield self.read(following)

    def read(self, number: int) -> list[Row]:
        """The next window, which is the lane's `number`th."""
        # Corpora take turns in proportion, so the mix holds even where the limit on bytes cuts a window short.
        turns = sorted(
            (turn / share, index)
            for index, share in enumerate(self.shares)
            for turn in range(math.ceil(number * self.size * share), math.ceil((number + 1) * self.size * share))
        )
        rows, held = [], 0
        for _, index in turns:
            reader = self.readers[index]
            if self.weighted and reader.upcoming is None:
                reader.next_epoch()
            if row := reader.pop():
                rows.append(row)
                if (held := held + weight_of(row)) > WINDOW_BYTES:
                    break
        return rows
