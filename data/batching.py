"""Group clips of similar length, and pad them to a few shapes."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from voxtrain.data.audio import Clip, Decoder
from voxtrain.data.errors import UnusableRow
from voxtrain.data.remote import is_url
from voxtrain.data.rows import Skip

SHAPES_PER_OCTAVE = 16  # neighbours differ by 4.4%, so padding averages half of that
SHAPE_STEP = 1280  # samples
DECODING_THREADS = 8  # more would only queue for the interpreter


def padded_length(samples: int) -> int:
    """Round up to one of a few lengths, so that kernels tuned or compiled for a shape are used again."""
    rung = math.ceil(SHAPES_PER_OCTAVE * math.log2(math.ceil(samples / SHAPE_STEP)) - 1e-9)
    return SHAPE_STEP * math.floor(2 ** (rung / SHAPES_PER_OCTAVE) + 1e-6)


def by_seconds(clips: Sequence[Clip], seconds: float) -> list[list[Clip]]:
    """Batches of at most `seconds` of padded audio, longest first. A clip longer than that is a batch of its own."""
    ordered = sorted(clips, key=lambda clip: -padded_length(clip.samples))
    batches, at = [], 0
    while at < len(ordered):
        size = max(1, int(seconds * ordered[at].sample_rate) // padded_length(ordered[at].samples))
        batches.append(ordered[at : at + size])
        at += size
    return batches


@dataclass
class Batch:
    """Decoded clips. The tensors go to the device; `clips` stays on the host, so reading it never waits."""

    clips: list[Clip]  # their rows keep paths, but not embedded files
    audio: Tensor  # [B, S] float32, zero past each length
    lengths: Tensor  # [B] samples
    tokens: Tensor  # [B, L] each clip's targets, zero past their end
    skipped: list[Skip] = field(default_factory=list)  # rows found wanting on the way to this batch
    unlabeled: "Batch | None" = None  # a batch of the task's second stream, if it has one

    @property
    def seconds(self) -> float:
        return sum(clip.samples / clip.sample_rate for clip in self.clips)

    def to(self, device: torch.device) -> "Batch":
        audio, lengths, tokens = (x.to(device, non_blocking=True) for x in (self.audio, self.lengths, self.tokens))
        unlabeled = self.unlabeled and self.unlabeled.to(device)
        return replace(self, audio=audio, lengths=lengths, tokens=tokens, unlabeled=unlabeled)

    def split(self, seconds: float) -> Iterator["Batch"]:
        """Smaller batches, each cut to its own length. The clips must be in the order that `by_seconds` gives."""
        at = 0
        for clips in by_seconds(self.clips, seconds):
            rows, at = slice(at, at + len(clips)), at + len(clips)
            audio = self.audio[rows, : padded_length(clips[0].samples)]
            yield Batch(clips, audio, self.lengths[rows], self.tokens[rows])

    def pin_memory(self) -> "Batch":
        audio, lengths, tokens = (x.pin_memory() for x in (self.audio, self.lengths, self.tokens))
        return replace(self, audio=audio, lengths=lengths, tokens=tokens)


def _read_each(clips: Sequence[Clip], decoder: Decoder) -> Iterator[np.ndarray | UnusableRow]:
    """On as many threads as torch has, which would otherwise stand idle. A loader worker has one."""

    def read(clip: Clip) -> np.ndarray | UnusableRow:
        try:
            return decoder.read(clip)
        except UnusableRow as error:
            return error

    threads = min(torch.get_num_threads(), len(clips), DECODING_THREADS)
    # A stop signal breaks off a wait for the network only in the main thread.
    if threads < 2 or any(is_url(clip.row.audio) for clip in clips):
        yield from map(read, clips)
        return
    size = -(-len(clips) // threads)  # a task for each short clip would cost more than it saves
    with ThreadPoolExecutor(threads) as pool:
        for part in pool.map(lambda at: [read(clip) for clip in clips[at : at + size]], range(0, len(clips), size)):
            yield from part


def load_batch(clips: Sequence[Clip], decoder: Decoder) -> Batch:
    """Decode and pad. Clips that fail go to `skipped`, which can leave the batch empty."""
    longest = max((clip.samples for clip in clips), default=1)
    audio = np.zeros((len(clips), longest if all(clip.fill for clip in clips) else padded_length(longest)), np.float32)
    tokens = np.zeros((len(clips), max((len(clip.tokens) for clip in clips), default=0)), np.int64)
    kept: list[Clip] = []
    skipped = []
    for clip, samples in zip(clips, _read_each(clips, decoder), strict=True):
        if isinstance(samples, UnusableRow):
            skipped.append(Skip.of(clip.row, samples))
            continue
        audio[len(kept), : clip.samples] = samples
        tokens[len(kept), : len(clip.tokens)] = clip.tokens
        kept.append(replace(clip, row=replace(clip.row, audio="")) if isinstance(clip.row.audio, bytes) else clip)
    lengths = torch.tensor([clip.samples for clip in kept], dtype=torch.int64)
    return Batch(kept, torch.from_numpy(audio[: len(kept)]), lengths, torch.from_numpy(tokens[: len(kept)]), skipped)
