"""Recordings of any length: cut into overlapping chunks that are read and decoded apart, and joined in pauses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from voxtrain.asr.decoding import Piece
from voxtrain.data.audio import Clip
from voxtrain.data.errors import UnusableRow
from voxtrain.data.text import is_unspaced

WHOLE_SECONDS = 40  # a recording up to this long is not cut
CHUNK_SECONDS, OVERLAP_SECONDS = 20, 4
LONGEST_HOURS = 1000  # only a false header says more


class Chunk(NamedTuple):
    """What was heard in part of a recording. Times are seconds from the start of its file."""

    start: float
    end: float
    pieces: list[Piece]


class Word(NamedTuple):
    text: str
    start: float  # seconds from the start of the file
    end: float
    confidence: float  # the probability of its least sure token


@dataclass
class Transcript:
    text: str
    words: list[Word]  # in scripts with no spaces, tokens


def cut(clip: Clip) -> list[Clip]:
    if clip.seconds <= WHOLE_SECONDS:
        return [clip]
    if clip.seconds > 3600 * LONGEST_HOURS:
        raise UnusableRow(f"too long: {clip.seconds / 3600:.0f} hours, and the limit is {LONGEST_HOURS}")
    overlap = OVERLAP_SECONDS * clip.file_rate
    count = math.ceil((clip.seconds - OVERLAP_SECONDS) / (CHUNK_SECONDS - OVERLAP_SECONDS))
    starts = [number * (clip.frames - overlap) // count for number in range(count + 1)]
    return [replace(clip, first=clip.first + a, frames=b - a + overlap, parts=count) for a, b in pairwise(starts)]


def _seam(before: Chunk, after: Chunk) -> float:
    """The middle of the longest pause that both hear, away from the edges where each lacks context."""
    margin = (before.end - after.start) / 4
    at, last = after.start + margin, before.end - margin
    pauses = []
    for start, end in [*sorted((piece.start, piece.end) for piece in before.pieces + after.pieces), (last, last)]:
        pauses.append((min(start, last) - at, (at + min(start, last)) / 2))
        at = min(max(at, end), last)
    return max(pauses)[1]


def join(chunks: Sequence[Chunk]) -> Transcript:
    chunks = sorted(chunks)
    seams = pairwise([-math.inf, *(_seam(*pair) for pair in pairwise(chunks)), math.inf])
    pieces = [p for chunk, (a, b) in zip(chunks, seams, strict=True) for p in chunk.pieces if a <= p.start < b]
    words: list[Word] = []
    for text, start, end, confidence in pieces:
        if words and not (text[0] == " " or is_unspaced(text[0]) or is_unspaced(words[-1].text[-1])):
            begun = words.pop()
            text, start, confidence = begun.text + text, begun.start, min(begun.confidence, confidence)
        words.append(Word(text.strip(), round(start, 3), round(end, 3), round(confidence, 4)))
    return Transcript(" ".join("".join(piece.text for piece in pieces).split()), words)
