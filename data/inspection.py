"""What a corpus holds, which of its rows cannot be used, and what it shares with another."""

import hashlib
import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from voxtrain.data.audio import Clip, decode, probe
from voxtrain.data.errors import UnusableRow
from voxtrain.data.rows import Row, Skip
from voxtrain.data.text import normalize

T = TypeVar("T")
BLOCK_SECONDS = 300  # decoded at a time
THREADS = min(16, os.cpu_count() or 1)  # decoders let go of the interpreter's lock


def each_row(work: Callable[[Row], T], rows: Iterable[Row]) -> Iterator[tuple[Row, T | UnusableRow]]:
    """`work` on all cores, with results in order and only a few rows held."""

    def attempt(row: Row) -> tuple[Row, T | UnusableRow]:
        try:
            return row, work(row)
        except UnusableRow as error:
            return row, error

    with ThreadPoolExecutor(THREADS) as pool:
        pending = deque[Future[tuple[Row, T | UnusableRow]]]()
        for row in rows:
            pending.append(pool.submit(attempt, row))
            if len(pending) > 4 * THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def blocks(clip: Clip) -> Iterator[np.ndarray]:
    size = BLOCK_SECONDS * clip.file_rate
    for at in range(0, clip.frames, size):
        yield decode(replace(clip, first=clip.first + at, frames=min(size, clip.frames - at)))


def _look(row: Row, quick: bool) -> tuple[Clip, bytes, bool]:
    """The clip, a digest of its samples or else of its place, and whether it is known to be silent."""
    clip, digest, silent = probe(row, 16_000), hashlib.blake2b(digest_size=12), not quick
    if quick:
        digest.update(row.audio if isinstance(row.audio, bytes) else os.fsencode(os.path.realpath(row.audio)))
        digest.update(repr((clip.first, clip.frames, row.channel)).encode())
    for samples in () if quick else blocks(clip):
        digest.update(samples.tobytes())
        silent &= not samples.any()
    return clip, digest.digest(), silent


@dataclass
class Contents:
    """Of the usable rows."""

    lengths: list[float] = field(default_factory=list)
    rates: Counter[int] = field(default_factory=Counter)
    speakers: Counter[str] = field(default_factory=Counter)
    characters: Counter[str] = field(default_factory=Counter)
    sounds: dict[bytes, str] = field(default_factory=dict)  # the first id with each digest
    transcribed: int = 0
    silent: int = 0
    skips: list[Skip] = field(default_factory=list)

    @classmethod
    def of(cls, rows: Iterable[Row], quick: bool) -> "Contents":
        """`quick` reads headers only."""
        found = cls()
        for row, result in each_row(lambda row: _look(row, quick), rows):
            if isinstance(result, UnusableRow):
                found.skips.append(Skip.of(row, result))
                continue
            clip, digest, silent = result
            found.lengths.append(clip.seconds)
            found.rates[clip.file_rate] += 1
            found.speakers.update([row.speaker] if row.speaker else [])
            found.characters.update(text := normalize(row.text or "", "none"))
            found.sounds.setdefault(digest, row.id)
            found.transcribed += bool(text)
            found.silent += silent
        return found

    def summary(self) -> dict[str, Any]:
        points = np.quantile(self.lengths, [0, 0.05, 0.5, 0.95, 1]).tolist() if self.lengths else []
        return {
            "utterances": len(self.lengths),
            "seconds": sum(self.lengths),
            "speakers": len(self.speakers),
            "skipped": len(self.skips),
            "transcribed": self.transcribed,
            "without_speaker": len(self.lengths) - self.speakers.total(),
            "repeated": len(self.lengths) - len(self.sounds),
            "silent": self.silent,
            "lengths": dict(zip(("shortest", "p5", "median", "p95", "longest"), points, strict=False)),
            "sample_rates": dict(self.rates.most_common()),
            "alphabet": dict(sorted(self.characters.items())),
            "unusable": [{"id": skip.id, "where": skip.where, "reason": skip.reason} for skip in self.skips],
        }

    def shared_with(self, other: "Contents") -> dict[str, list[str]]:
        """Clips by their ids in `other`. They are found by their sound, whatever they are called."""
        return {
            "clips": [name for digest, name in other.sounds.items() if digest in self.sounds],
            "speakers": sorted(self.speakers.keys() & other.speakers.keys()),
        }
