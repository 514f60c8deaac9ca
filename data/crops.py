"""Batches of equal-length crops for speaker training: at random, or as N speakers × M crops."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxtrain.data.audio import Clip
from voxtrain.data.batching import padded_length
from voxtrain.data.corpus import Corpus
from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.rows import Row


class Speakers:
    """Numbers the speakers of several corpora. One id in two corpora is two people, unless `shared_ids`."""

    def __init__(self, corpora: Sequence[Corpus], shared_ids: bool) -> None:
        self.shared_ids = shared_ids
        self.rows = Counter[tuple[int, str]]()
        for index, corpus in enumerate(corpora):
            if not corpus.survey.speakers:
                raise UserError(
                    f"{corpus.name} names no speakers. Give each a folder, or add a speaker column "
                    "(--speaker_column names an unusual one)."
                )
            self.rows.update({self._key(index, name): count for name, count in corpus.survey.speakers.items()})
        self.keys = sorted(self.rows)  # (corpus, id)
        self.numbers = {key: number for number, key in enumerate(self.keys)}

    def _key(self, corpus: int, name: str) -> tuple[int, str]:
        return 0 if self.shared_ids else corpus, name

    def __len__(self) -> int:
        return len(self.keys)

    def number(self, row: Row) -> int | None:
        return None if row.speaker is None else self.numbers[self._key(row.corpus, row.speaker)]

    def clips_of(self, number: int) -> int:
        return self.rows[self.keys[number]]

    def label(self, clip: Clip, _: np.random.Generator) -> Clip:
        """Set a clip's one token to its speaker's number."""
        require_speaker(clip)
        return replace(clip, tokens=[self.number(clip.row) or 0])


def require_speaker(clip: Clip) -> None:
    if clip.row.speaker is None:
        raise UnusableRow("no speaker: put the file in its speaker's folder, or fill in its speaker column")


@dataclass
class Cropper:
    """Another speed makes another voice, so a crop's one token is `speed's index * speakers + speaker`."""

    speakers: Speakers
    speeds: Sequence[float]

    def __call__(self, clip: Clip, samples: int, speed: int, rng: np.random.Generator) -> Clip:
        """A random `samples` of the clip. A shorter clip is repeated, so that batches need no padding."""
        frames = min(clip.frames, math.ceil(samples * self.speeds[speed] * clip.file_rate / clip.sample_rate))
        first = clip.first + int(rng.integers(clip.frames - frames + 1))
        token = speed * len(self.speakers) + clip.tokens[0]
        return replace(clip, first=first, frames=frames, speed=self.speeds[speed], fill=samples, tokens=[token])


@dataclass
class RandomCrops:
    crop: Cropper
    seconds: float
    batch_size: int
    least: int  # crops of each speaker in an epoch

    def __call__(self, clips: list[Clip], rng: np.random.Generator) -> list[list[Clip]]:
        turns = []
        for clip in clips:
            turns += [clip] * max(1, int(self.least / self.crop.speakers.clips_of(clip.tokens[0]) + rng.random()))
        # Further crops fill the last batch, so that all have one shape.
        turns += (
            [clips[index] for index in rng.integers(len(clips), size=-len(turns) % self.batch_size)] if clips else []
        )
        crops = [
            self.crop(turns[index], round(self.seconds * turns[index].sample_rate), int(speed), rng)
            for index, speed in zip(
                rng.permutation(len(turns)), rng.integers(len(self.crop.speeds), size=len(turns)), strict=True
            )
        ]
        return [crops[at : at + self.batch_size] for at in range(0, len(crops), self.batch_size)]


@dataclass
class SpeakerGroups:
    """GE2E's batches. It samples speakers evenly, so an epoch is as many crops as rows, not each row once."""

    crop: Cropper
    speakers_per_batch: int
    utterances: int
    seconds: tuple[float, float]  # a batch's crops share one length from this range
    window: int
    barren: int = 0  # windows in a row that gave no batch

    def gather(self, windows: Iterator[list[Row]], rng: np.random.Generator) -> list[Row]:
        """Read on until enough speakers have enough clips, holding no more than about a window of rows.

        In a sorted corpus a plain window has too few speakers, and in a shuffled one too few clips of each.
        """
        speakers, wanted = self.crop.speakers, 4 * self.speakers_per_batch
        most, epoch = max(wanted, self.window // self.utterances), speakers.rows.total()
        held: dict[int, dict[tuple[int, str], tuple[float, Row]]] = {}
        nameless, read = [], 0
        for rows in windows:
            for row, lot in zip(rows, rng.random(len(rows)), strict=True):
                if (number := speakers.number(row)) is None:
                    nameless += [] if read else [row]  # to be reported
                elif number in held or len(held) < most:
                    held.setdefault(number, {})[row.corpus, row.where] = lot, row
            each = max(self.utterances, self.window // max(wanted, len(held)))
            for number, own in held.items():  # keeping the lowest lots is a fair sample of all that were met
                if len(own) > each:
                    held[number] = dict(sorted(own.items(), key=lambda item: item[1][0])[:each])
            read += max(1, len(rows))
            full = sum(len(own) >= min(self.utterances, speakers.clips_of(number)) for number, own in held.items())
            if len(held) >= self.speakers_per_batch and (
                full >= 0.75 * max(len(held), min(wanted, len(speakers))) or read >= epoch
            ):
                break
        return nameless + [row for own in held.values() for _, row in own.values()]

    def __call__(self, clips: list[Clip], rng: np.random.Generator) -> list[list[Clip]]:
        by_speaker: dict[int, list[Clip]] = {}
        for clip in clips:
            by_speaker.setdefault(clip.tokens[0], []).append(clip)
        pools, size = list(by_speaker.values()), self.speakers_per_batch
        if len(pools) < size:
            self.barren += 1
            if self.barren == 20:
                raise UserError(
                    f"Too few speakers have usable clips: {len(pools)} at a time, and a batch needs {size}. "
                    "Lower --speakers_per_batch, or check the files and the length filters."
                )
            return []
        batches, waiting, self.barren = [], list[int](), 0
        for _ in range(math.ceil(len(clips) / (size * self.utterances))):
            if len(waiting) < size:
                waiting += [index for index in rng.permutation(len(pools)) if index not in waiting]
            chosen, waiting = waiting[:size], waiting[size:]
            shortest, longest = (round(seconds * clips[0].sample_rate) for seconds in self.seconds)
            samples = min(longest, padded_length(int(rng.integers(shortest, longest + 1))))
            batches.append([crop for index in chosen for crop in self._crops(pools[index], samples, rng)])
        return batches

    def _crops(self, pool: list[Clip], samples: int, rng: np.random.Generator) -> list[Clip]:
        """Of different clips, as far as the speaker has them."""
        speed = int(rng.integers(len(self.crop.speeds)))
        return [
            self.crop(pool[index], samples, speed, rng)
            for index in np.resize(rng.permutation(len(pool)), self.utterances)
        ]
