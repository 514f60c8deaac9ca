"""Decoding: any rate and channel count in, mono float32 out."""

import io
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.rows import Row

SLACK_SECONDS = 0.1  # by which headers of lossy formats, and rounded segment ends, may overstate a length


@dataclass(slots=True)
class Clip:
    """A plan to read some of a row's audio. Making one costs a look at the header, and no decoding."""

    row: Row
    file_rate: int
    first: int  # in the file's own frames, as is `frames`
    frames: int
    sample_rate: int
    speed: float = 1.0
    tokens: Sequence[int] = ()
    fill: int | None = None  # repeat or cut the audio to exactly this many samples

    @property
    def seconds(self) -> float:
        """As recorded."""
        return self.frames / self.file_rate

    @property
    def samples(self) -> int:
        """As the model gets it."""
        return self.fill or max(1, round(self.seconds * self.sample_rate / self.speed))


@contextmanager
def _opened(audio: str | bytes) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(io.BytesIO(audio) if isinstance(audio, bytes) else audio) as file:
            yield file
    except (soundfile.SoundFileError, TypeError, ValueError) as error:
        detail = str(getattr(error, "error_string", error)).rstrip(".")
        if isinstance(audio, bytes):
            raise UnusableRow(f"unreadable audio: {detail}") from None
        raise UnusableRow(
            f"unreadable audio: {detail}: {audio}" if os.path.exists(audio) else f"no such file: {audio}"
        ) from None


def _fetch(url: str) -> bytes:
    from datasets.utils.file_utils import xopen  # knows the Hub's URLs and the user's token

    try:
        with xopen(url, "rb") as file:
            return file.read()
    except FileNotFoundError:
        raise UnusableRow(f"no such file: {url}") from None
    except (OSError, ValueError) as error:  # not the row's fault
        raise UserError(f"Cannot fetch {url}: {error}") from None


def probe(row: Row, sample_rate: int) -> Clip:
    """Plan to read all of a row. The header gives the length, because listed durations are often wrong."""
    if row.problem:
        raise UnusableRow(row.problem)
    if isinstance(row.audio, str) and row.audio.startswith("hf://"):
        row.audio = _fetch(row.audio)
    with _opened(row.audio) as file:
        rate, total = file.samplerate, file.frames
    if not 0 < total < 2**62:  # libsndfile answers "unknown" with the largest count
        raise UnusableRow("empty or truncated audio")
    end = total / rate if row.duration is None else row.start + row.duration
    if not 0 <= row.start < end <= total / rate + SLACK_SECONDS:
        raise UnusableRow(f"segment outside the file: {row.start:g} to {end:g} s of {total / rate:g} s")
    first = round(row.start * rate)
    if (frames := min(round(end * rate), total) - first) <= 0:
        raise UnusableRow("empty segment")
    return Clip(row, rate, first, frames, sample_rate)


def decode(clip: Clip) -> np.ndarray:
    """Exactly `clip.frames` mono samples at the file's rate."""
    with _opened(clip.row.audio) as file:
        if clip.first:
            file.seek(clip.first)
        channels = file.read(clip.frames, dtype="float32", always_2d=True)
    if len(channels) < clip.frames - SLACK_SECONDS * clip.file_rate:
        raise UnusableRow(f"truncated audio: {len(channels) / clip.file_rate:g} s of {clip.seconds:g} s are there")
    samples = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
    if not np.isfinite(samples).all():
        raise UnusableRow("NaN or infinite samples")
    return _fitted(samples, clip.frames)


def convert(samples: np.ndarray, clip: Clip) -> np.ndarray:
    """Decoded samples to exactly `clip.samples`. A change of speed is only another rate, so one pass does both."""
    if (rate := clip.file_rate * clip.speed) != clip.sample_rate:
        samples = soxr.resample(samples, rate, clip.sample_rate)
    return np.resize(samples, clip.fill) if clip.fill else _fitted(samples, clip.samples)


def _fitted(samples: np.ndarray, length: int) -> np.ndarray:
    return samples[:length] if len(samples) >= length else np.pad(samples, (0, length - len(samples)))


class Decoder:
    """Opens and decodes a row each time that it is asked to."""

    def probe(self, row: Row, sample_rate: int) -> Clip:
        return probe(row, sample_rate)

    def read(self, clip: Clip) -> np.ndarray:
        return convert(decode(clip), clip)


class CachingDecoder(Decoder):
    """Decodes each row once, into a nameless temporary file. What it returns never depends on what it holds."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.size = 0
        self.headers: dict[tuple[int, str], tuple[int, int, int]] = {}
        self.offsets: dict[tuple[int, str], int] = {}

    def probe(self, row: Row, sample_rate: int) -> Clip:
        if (key := (row.corpus, row.where)) not in self.headers:
            clip = probe(row, sample_rate)
            self.headers[key] = clip.file_rate, clip.first, clip.frames
        return Clip(row, *self.headers[key], sample_rate)

    def read(self, clip: Clip) -> np.ndarray:
        whole = self.probe(clip.row, clip.sample_rate)
        skip, key = clip.first - whole.first, (clip.row.corpus, clip.row.where)
        if key in self.offsets:
            stored = os.pread(self.file.fileno(), 4 * clip.frames, self.offsets[key] + 4 * skip)
            return convert(np.frombuffer(stored, np.float32), clip)
        samples = decode(whole)
        with suppress(OSError):  # a full disk only costs speed
            if os.pwrite(self.file.fileno(), samples.tobytes(), self.size) == samples.nbytes:
                self.offsets[key], self.size = self.size, self.size + samples.nbytes
        return convert(samples[skip : skip + clip.frames], clip)
