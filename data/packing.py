"""Write a corpus as shuffled Parquet shards, which hold their audio and which plain `datasets` opens."""

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile
from datasets import Audio, Features, Value

from voxtrain.data.audio import Clip, probe
from voxtrain.data.errors import UnusableRow
from voxtrain.data.inspection import blocks, each_row
from voxtrain.data.remote import is_url
from voxtrain.data.rows import Row, Skip

LABELS = "text", "speaker", "session", "durations"
GROUP_ROWS, GROUP_BYTES = 100, 16 << 20  # a reader holds a whole row group
LARGEST_CLIP = 1 << 30  # bytes; Parquet's own limit is twice that


@dataclass(slots=True)
class _Item:
    row: Row  # its audio is the path of a file to copy whole, or else empty
    size: int
    offset: int  # in the spool, if it has no path


def _is_whole_file(clip: Clip) -> bool:
    """Whether the row is all of a file that other tools will read as we do."""
    row = clip.row
    if row.channel is not None or is_url(row.audio):
        return False
    return clip.frames == probe(replace(row, start=0.0, duration=None), clip.sample_rate).frames


def _stored(row: Row) -> str | bytes:
    """A whole file stays as it is. A segment or a channel becomes FLAC, or float WAV where that would clip it."""
    clip = probe(row, 16_000)
    if _is_whole_file(clip):
        for _ in blocks(clip):  # only sound audio is packed
            pass
        return row.audio
    if 4 * clip.frames > LARGEST_CLIP:
        raise UnusableRow(f"too long: {clip.seconds:.0f} s cannot be one row; cut it into parts")
    samples, file = np.concatenate(list(blocks(clip))), io.BytesIO()
    if not -1 <= samples.min() <= samples.max() < 1 or clip.file_rate > 655_350:
        soundfile.write(file, samples, clip.file_rate, "FLOAT", format="WAV")
    else:
        whole = (samples.astype(np.float64) * 2**23).round().clip(max=2**23 - 1).astype(np.int32) << 8
        soundfile.write(file, whole, clip.file_rate, "PCM_24" if (whole & 0xFFFF).any() else "PCM_16", format="FLAC")
    return file.getvalue()


def _gather(rows: Iterable[Row], spool: IO[bytes], skipped: Callable[[Skip], None]) -> Iterator[_Item]:
    for row, audio in each_row(_stored, rows):
        if isinstance(audio, UnusableRow):
            skipped(Skip.of(row, audio))
        elif (size := len(audio) if isinstance(audio, bytes) else os.path.getsize(audio)) > LARGEST_CLIP:
            skipped(Skip.of(row, f"too large: {size:,} bytes cannot be one row; cut it into parts"))
        elif isinstance(audio, bytes):
            yield _Item(replace(row, audio=""), size, spool.tell())
            spool.write(audio)
        else:
            yield _Item(row, size, 0)


def _runs(items: Iterable[_Item], most_bytes: float, most_rows: int | None = None) -> Iterator[list[_Item]]:
    items = iter(items)
    while True:
        run, held = [], 0
        for item in islice(items, most_rows):
            run.append(item)
            if (held := held + item.size) >= most_bytes:
                break
        if not run:
            return
        yield run


def pack(
    rows: Iterable[Row], folder: Path, split: str, shard_bytes: float, seed: int, skipped: Callable[[Skip], None]
) -> tuple[int, int]:
    """Returns the rows and the shards written. The shuffle is over all rows, with only their labels in memory."""
    with tempfile.TemporaryFile(dir=folder) as spool:
        items = list(_gather(rows, spool, skipped))
        labels = [name for name in LABELS if any(getattr(item.row, name) is not None for item in items)]
        schema = Features(
            {"id": Value("string"), "audio": Audio()} | dict.fromkeys(labels, Value("string"))
        ).arrow_schema

        def record(item: _Item) -> dict[str, Any]:
            spool.seek(item.offset)
            content = Path(str(item.row.audio)).read_bytes() if item.row.audio else spool.read(item.size)
            return {name: getattr(item.row, name) for name in ("id", *labels)} | {"audio": {"bytes": content}}

        shards = list(_runs((items[at] for at in np.random.default_rng(seed).permutation(len(items))), shard_bytes))
        for number, shard in enumerate(shards):
            path = folder / f"{split}-{number:05}-of-{len(shards):05}.parquet"
            with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False) as writer:
                for group in _runs(shard, GROUP_BYTES, GROUP_ROWS):
                    writer.write_table(pa.Table.from_pylist([record(item) for item in group], schema))
    return len(items), len(shards)
