"""A corpus as streaming `datasets`, dealt out to lanes.

A lane is one loader worker of one process. In each epoch every row belongs to exactly one lane, which reads its share
as a series of blocks. A block can be opened without reading those before it, and that makes resuming cheap.

`datasets` has its own sharding and shuffling. They are not used, because its saved state forgets the shuffle buffer,
and because it has every process read every row when shards do not divide evenly.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice, zip_longest
from operator import attrgetter
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from datasets import Dataset, IterableDataset

from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.remote import Patience, is_url, shown
from voxtrain.data.rows import LONGEST_TEXT, Row, row_from_record

Block = Callable[[], Iterator[Row]]
BLOCK_ROWS = 1024  # of a listing
OPEN_SHARDS = 8  # read in turn, because shards are often sorted by speaker


class Lane(NamedTuple):
    number: int = 0
    total: int = 1


@dataclass
class Survey:
    """What one pass over a corpus's labels finds. No audio is decoded for it."""

    rows: int
    speakers: Counter[str]
    fingerprint: str  # changes with the rows, and not with where their relative paths start

    @classmethod
    def of(cls, rows: Iterable[Row], root: str) -> "Survey":
        count, speakers, digest = 0, Counter[str](), hashlib.sha256()
        for row in rows:
            count += 1
            if row.speaker is not None:
                speakers[row.speaker] += 1
            path = os.path.normpath(shown(row.audio.removeprefix(root))) if isinstance(row.audio, str) else None
            facts = row.id, path, row.text, row.speaker, row.start, row.duration
            digest.update(repr(facts if row.channel is None else (*facts, row.channel)).encode())
        return cls(count, speakers, digest.hexdigest()[:16])


class Corpus(Protocol):
    name: str
    root: str  # where relative paths start

    @property
    def survey(self) -> Survey: ...

    def labels(self) -> Iterator[Row]:
        """Every row in its listed order, perhaps without its audio."""

    def rows(self) -> Iterator[Row]:
        """The same, with the audio."""

    def texts(self) -> Iterator[str]:
        """The transcripts alone."""

    def blocks(self, lane: Lane, rng: np.random.Generator) -> list[Block]:
        """A lane's share of an epoch. All lanes must bring generators in the same state."""


def usable_texts(corpora: Iterable[Corpus]) -> Iterator[str]:
    """The transcripts within the limit. The rows of the others are refused, so their characters must not count."""
    return (text for corpus in corpora for text in corpus.texts() if len(text) <= LONGEST_TEXT)


def _records(dataset: IterableDataset, name: str, batch: int, far: bool = False) -> Iterator[dict[str, Any]]:
    """Where a `far` dataset's connection fails, it is opened again and read on from the same row."""
    done, patience = 0, Patience(name, exists=True)
    while True:
        try:
            # As Arrow, audio stays undecoded. Any other format would want torchcodec and a system FFmpeg.
            for table in islice(dataset.with_format("arrow").iter(batch), done, None):
                yield from table.to_pylist()
                done, patience = done + 1, Patience(name, exists=True)
            return
        except UnusableRow as error:  # a whole shard is gone, which is not a bad row
            raise UserError(f"Cannot read {name}: {error}.") from None
        except UserError:
            raise
        except Exception as error:  # readers and their clients share no base class
            if not far:
                raise UserError(f"Cannot read {name}: {error}") from None
            patience.wait(error)


def _resolved(row: Row, root: str) -> Row:
    if not (isinstance(path := row.audio, str) and path) or (is_url(path := path.removeprefix("file://"))):
        return row
    if is_url(root):  # a list on a server may not name local files
        row.audio = f"{root.rstrip('/')}/{quote(path) if root.startswith('http') else path}"
        return row
    if "\\" in path and not os.path.exists(os.path.join(root, path)):  # written on Windows
        path = path.replace("\\", "/")
    row.audio = os.path.join(root, os.path.expanduser(path) if path[:1] == "~" else path)
    return row


class Listing:
    """A list of audio files. It is small enough to hold, so each epoch shuffles it whole."""

    SCHEMA = pa.schema(
        (name, {"start": pa.float64(), "duration": pa.float64(), "channel": pa.int64()}.get(name, pa.large_string()))
        for name in Row.__slots__
        if name != "corpus"
    )

    def __init__(self, name: str, rows: Iterable[Row], root: str) -> None:
        self.name, self.root = name, root
        rows, parts = iter(rows), []

        def stored() -> Iterator[Row]:
            while some := list(islice(rows, BLOCK_ROWS)):
                columns = zip(*map(attrgetter(*self.SCHEMA.names), some), strict=True)
                parts.append(pa.record_batch(list(columns), self.SCHEMA))
                yield from (_resolved(row, root) for row in some)

        try:
            self.survey = Survey.of(stored(), root)
        except UnicodeEncodeError as error:
            raise UserError(f"{name} holds {error.object!a}, which is not valid Unicode. Rename or mend it.") from None
        self.table = pa.Table.from_batches(parts, self.SCHEMA).combine_chunks()

    def rows(self) -> Iterator[Row]:
        return self._stream(self.table) if len(self.table) else iter(())

    labels = rows

    def texts(self) -> Iterator[str]:
        for at in range(0, len(self.table), 16_384):
            yield from self.table["text"].slice(at, 16_384).drop_null().to_pylist()

    def blocks(self, lane: Lane, rng: np.random.Generator) -> list[Block]:
        mine = rng.permutation(len(self.table))[lane.number :: lane.total]
        return [partial(self._take, mine[at : at + BLOCK_ROWS]) for at in range(0, len(mine), BLOCK_ROWS)]

    def _take(self, indices: np.ndarray) -> Iterator[Row]:
        return self._stream(self.table.take(indices))

    def _stream(self, table: pa.Table) -> Iterator[Row]:
        dataset = Dataset(table, fingerprint="listing").to_iterable_dataset()  # a given fingerprint saves a hash
        return (_resolved(Row(**record), self.root) for record in _records(dataset, self.name, BLOCK_ROWS))


class Shards:
    """Parquet row groups, or the files of a Hub dataset. They hold the audio, so only a few are open at a time."""

    def __init__(
        self,
        name: str,
        dataset: IterableDataset,
        light: IterableDataset,
        columns: Mapping[str, str],
        root: str,
        places: Sequence[str] = (),
        far: bool = False,
    ) -> None:
        """`places` names the shards for messages, and `far` says that they lie on a server.

        `light` has the rows of `dataset`, without the audio where the format can leave it unread.
        """
        self.name, self.dataset, self.light, self.columns, self.root = name, dataset, light, columns, root
        self.far = far
        self.shape = f"{dataset.num_shards} shards"  # what the labels do not show: how the rows are cut, and their size
        self.places = places or [f"shard {shard}" for shard in range(dataset.num_shards)]

    @cached_property
    def survey(self) -> Survey:
        return Survey.of(self.labels(), self.root)

    def labels(self) -> Iterator[Row]:
        for number, record in enumerate(_records(self.light, self.name, 256, self.far)):
            yield row_from_record(record, self.columns, f"row {number}")

    def rows(self) -> Iterator[Row]:
        return (row for shard in range(self.dataset.num_shards) for row in self._shard(shard, Lane()))

    def texts(self) -> Iterator[str]:
        return (row.text for row in self.labels() if row.text is not None)

    def blocks(self, lane: Lane, rng: np.random.Generator) -> list[Block]:
        shards = self.dataset.num_shards
        # With few shards to a lane, whole shards would make very unequal shares: lanes then take turns at the rows.
        if shards < 4 * lane.total:
            mine, within = rng.permutation(shards), lane
        else:
            mine, within = rng.permutation(shards)[lane.number :: lane.total], Lane()
        groups = np.array_split(mine, -(-len(mine) // OPEN_SHARDS)) if shards else []
        return [partial(self._interleave, group.tolist(), within) for group in groups]

    def _interleave(self, shards: list[int], lane: Lane) -> Iterator[Row]:
        turns = zip_longest(*(self._shard(shard, lane) for shard in shards))
        return (row for row in chain.from_iterable(turns) if row is not None)

    def _shard(self, shard: int, lane: Lane) -> Iterator[Row]:
        records = _records(self.dataset.shard(self.dataset.num_shards, shard), self.name, 32, self.far)
        for number, record in islice(enumerate(records), (lane.number + shard) % lane.total, None, lane.total):
            yield _resolved(row_from_record(record, self.columns, f"{self.places[shard]}, row {number}"), self.root)
