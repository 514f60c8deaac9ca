"""Decoding: any rate and channel count in, mono float32 out."""

import io
import os
import tempfile
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import soundfile
import soxr

from voxtrain.data import remote
from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.rows import REMOTE_BYTES, Row

RATES = 1_000, 768_000  # Hz
LONGEST_CACHED = 120  # seconds; of a longer recording, a crop reads only its part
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
    parts: int = 1  # into which its row was cut

    @property
    def seconds(self) -> float:
        """As recorded."""
        return self.frames / self.file_rate

    @property
    def samples(self) -> int:
        """As the model gets it."""
        return self.fill or max(1, round(self.seconds * self.sample_rate / self.speed))


@contextmanager
def _opened(audio: str | bytes) -> Iterator[Any]:
    """A `soundfile.SoundFile`, or its like."""
    name = "" if isinstance(audio, bytes) else remote.shown(audio)
    with ExitStack() as stack:
        source: Any = io.BytesIO(audio) if isinstance(audio, bytes) else audio
        if remote.is_url(audio):
            source = stack.enter_context(remote.opened(source))
        elif name and not os.path.isfile(audio := _as_on_disk(source)):  # opening a pipe or a device could hang
            raise UnusableRow(
                f"a folder with no audio file: {name}" if os.path.isdir(audio) else f"no such file: {name}"
            )
        elif name:
            source = os.fsencode(audio)
        try:
            yield stack.enter_context(closing(_decoder(source, stack)))
        except UserError:
            raise
        except Exception as error:  # the two decoders share no base class
            detail = str(getattr(error, "error_string", error)).rstrip(".")
            raise UnusableRow(f"unreadable audio: {detail}" + (f": {name}" if name else "")) from None


def _as_on_disk(path: str) -> str:
    """macOS writes an accent apart from its letter, so a list and a file name that look alike may differ."""
    spellings = [] if path.isascii() else [path, *(unicodedata.normalize(form, path) for form in ("NFC", "NFD"))]
    return next(filter(os.path.isfile, spellings), path)


def _decoder(source: bytes | IO[bytes], stack: ExitStack) -> Any:
    """`source` is an encoded path, or an open file."""

    def raw() -> IO[bytes]:
        return stack.enter_context(open(source, "rb")) if isinstance(source, bytes) else source

    try:
        file, refusal = soundfile.SoundFile(source), None
        if file.format != "MP3" or _states_length(raw()):
            return file
        file.close()
    except soundfile.SoundFileError as error:
        refusal = error
    from voxtrain.data.containers import Container

    try:
        return Container(raw())
    except Exception as error:  # libsndfile's account of an unknown file is the plainer one
        raise (refusal or error) from None


def _states_length(mp3: IO[bytes]) -> bool:
    """Without such a header, libsndfile guesses the length from the first frame, and drops whatever lies past that."""
    was = mp3.tell()
    mp3.seek(0)
    tag = mp3.read(10)
    mp3.seek(10 + sum(byte << 7 * place for place, byte in enumerate(tag[:5:-1])) if tag[:3] == b"ID3" else 0)
    start = mp3.read(64)
    mp3.seek(was)
    return b"Xing" in start or b"Info" in start


def probe(row: Row, sample_rate: int) -> Clip:
    """Plan to read all of a row. The header gives the length, because listed durations are often wrong."""
    if row.problem:
        raise UnusableRow(row.problem)
    if isinstance(row.audio, str) and remote.is_url(row.audio):
        row.audio = remote.fetch(row.audio, REMOTE_BYTES) or row.audio  # a larger file is read in ranges
    with _opened(row.audio) as file:
        rate, total, channels = file.samplerate, file.frames, file.channels
    if (row.channel or 0) >= channels:
        raise UnusableRow(f"no such channel: the file has {channels}")
    if not RATES[0] <= rate <= RATES[1]:
        raise UnusableRow(f"unusual sample rate: {rate} Hz, and the limits are {RATES[0]:,} and {RATES[1]:,}")
    if not 0 < total < 2**62:  # libsndfile answers "unknown" with the largest count
        raise UnusableRow("empty or truncated audio")
    if row.duration is not None and row.start > SLACK_SECONDS > abs(row.duration - total / rate):
        return Clip(row, rate, 0, total, sample_rate)  # the file is the segment, and the times tell where it came from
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
        if getattr(file, "subtype", None) == "PCM_16":  # NumPy converts these six times as fast as libsndfile
            channels = file.read(clip.frames, dtype="int16", always_2d=True) * np.float32(2**-15)
        else:
            channels = file.read(clip.frames, dtype="float32", always_2d=True)
    if len(channels) < clip.frames - SLACK_SECONDS * clip.file_rate:
        raise UnusableRow(f"truncated audio: {len(channels) / clip.file_rate:g} s of {clip.seconds:g} s are there")
    mixed = clip.row.channel is None and channels.shape[1] > 1
    # Column by column: `mean(axis=1)` would start a loop for each frame.
    samples = sum(channels.T) / channels.shape[1] if mixed else np.ascontiguousarray(channels[:, clip.row.channel or 0])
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
        self.size, self.lock = 0, threading.Lock()
        self.headers: dict[tuple[int, str], tuple[int, int, int]] = {}
        self.offsets: dict[tuple[int, str], int] = {}

    def probe(self, row: Row, sample_rate: int) -> Clip:
        if (key := (row.corpus, row.where)) not in self.headers:
            clip = probe(row, sample_rate)
            self.headers[key] = clip.file_rate, clip.first, clip.frames
        return Clip(row, *self.headers[key], sample_rate)

    def read(self, clip: Clip) -> np.ndarray:
        whole = self.probe(clip.row, clip.sample_rate)
        if whole.seconds > LONGEST_CACHED:
            return super().read(clip)
        skip, key = clip.first - whole.first, (clip.row.corpus, clip.row.where)
        if key in self.offsets:
            stored = os.pread(self.file.fileno(), 4 * clip.frames, self.offsets[key] + 4 * skip)
            return convert(np.frombuffer(stored, np.float32), clip)
        samples = decode(whole)
        with self.lock, suppress(OSError):  # a full disk only costs speed
            if key not in self.offsets and os.pwrite(self.file.fileno(), samples.data, self.size) == samples.nbytes:
                self.offsets[key], self.size = self.size, self.size + samples.nbytes
        return convert(samples[skip : skip + clip.frames], clip)
