"""What libsndfile cannot read, through PyAV: m4a, WebM, AAC, WMA, shortened SPHERE and some MP3."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import dropwhile
from typing import IO

import av
import numpy as np

# Only formats that hold their own audio. A playlist would have FFmpeg open other files, or URLs.
FORMATS = "mov,matroska,aac,asf,mp3,nistsphere"
PREROLL_SECONDS = 0.25  # lossy frames overlap, so decoding starts a little early


class Container:
    """As much of `soundfile.SoundFile` as decoding uses. Raises `av.FFmpegError` or ValueError."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.at = file, 0
        self._open()
        self.samplerate, self.channels = self.stream.codec_context.rate, self.stream.codec_context.channels
        kind = self.container.format.name.partition(",")[0]
        self.indexed = kind == "mov" and bool(self.stream.duration)  # so it can seek to a sample
        self.timed = self.indexed or kind in ("mp3", "aac")  # packets know their exact place
        if self.indexed or kind == "nistsphere":
            self.frames = self._samples(self.stream.duration or 0)
            return
        if self.timed:
            self.frames = self._samples(sum(packet.duration or 0 for packet in self.container.demux(self.stream)))
        else:
            self.frames = sum(block.shape[1] for _, block in self._blocks())
        self.close()
        self._open()

    def _open(self) -> None:
        self.file.seek(0)
        self.container = av.open(self.file, "r", options={"format_whitelist": FORMATS})
        if not self.container.streams.audio or not self.container.streams.audio[0].codec_context:
            raise ValueError("it holds no audio")
        self.stream = self.container.streams.audio[0]

    def _samples(self, ticks: int) -> int:
        return round(ticks * (self.stream.time_base or 0) * self.samplerate)

    def _blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each `[channels, frames]` in float32, with the number of its first frame."""
        planar, at = av.AudioResampler("fltp"), None
        early = (self.at / self.samplerate - PREROLL_SECONDS) / (self.stream.time_base or 1) if self.timed else 0
        packets = dropwhile(lambda packet: early > 0 and (packet.pts or 0) < early, self.container.demux(self.stream))
        for frame in (frame for packet in packets for frame in packet.decode()):
            if at is None:
                at = self._samples((frame.pts or 0) - (self.stream.start_time or 0)) if self.timed else 0
            for converted in planar.resample(frame):
                yield at, converted.to_ndarray()
                at += converted.samples

    def seek(self, frame: int) -> None:
        self.at = frame
        if self.indexed and (early := frame / self.samplerate - PREROLL_SECONDS) > 0:
            ticks = int(early / (self.stream.time_base or 1)) + (self.stream.start_time or 0)
            self.container.seek(ticks, stream=self.stream)

    def read(self, frames: int, dtype: str, always_2d: bool) -> np.ndarray:
        parts, end = [], self.at + frames
        for first, block in self._blocks():
            if first + block.shape[1] > self.at:
                parts.append(block[:, max(0, self.at - first) : end - first])
            if first + block.shape[1] >= end:
                break
        return np.concatenate(parts, 1).T if parts else np.zeros((0, self.channels), dtype)

    def close(self) -> None:
        with suppress(av.FFmpegError):
            self.container.close()
