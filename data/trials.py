"""Speaker trials: read from a list, or made from labelled clips."""

import hashlib
import os
import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from voxtrain.data.errors import UserError
from voxtrain.data.listings import is_audio, lines

LABELS = {"1": 1, "0": 0, "target": 1, "nontarget": 0, "non-target": 0, "true": 1, "false": 0}
ARRAY_CHANNELS = [f"{channel:02}" for channel in range(16)]  # what `{}` in a name stands for
MOST_MADE = 500_000  # trials of each kind


@dataclass
class Trials:
    pairs: np.ndarray  # [trials, 2] indices
    same: np.ndarray | None  # [trials] bool; None for a list without answers

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.pairs.tobytes() + np.asarray(self.same, bool).tobytes()).hexdigest()[:16]


def _separator(top: list[str]) -> str | None:
    """None stands for white space."""
    for separator in "\t,;":
        if 2 * sum(line.count(separator) in (1, 2) for line in top) > len(top):
            return separator
    return None


def _label_column(path: Path, top: list[list[str]]) -> int | None:
    votes = {column: sum(len(cells) == 3 and cells[column].lower() in LABELS for cells in top) for column in (0, 2)}
    if votes[0] == votes[2] > 0:
        raise UserError(f"In {path}, both the first and the last column look like answers. Write target or nontarget.")
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def read_trials(path: Path) -> tuple[list[str], Trials]:
    """The names in a list, and its trials as indices into them.

    Lines are `1|0 ENROL TEST`, `ENROL TEST 1|0`, `ENROL TEST target|nontarget`, or `ENROL TEST` with no answer.
    """
    numbered = lines(path)
    top = list(islice(numbered, 1000))
    separator = _separator([line for _, line in top])

    def split(line: str) -> list[str]:
        return line.split() if separator is None else [cell.strip(' "') for cell in line.split(separator)]

    column = _label_column(path, [split(line) for _, line in top])
    indices: dict[str, int] = {}
    odd: list[tuple[int, str, bool]] = []
    pairs, same, width = array("i"), array("b"), 2 if column is None else 3
    for number, line in chain(top, numbered):
        cells = split(line)
        answer = None if len(cells) != width else 0 if column is None else LABELS.get(cells.pop(column).lower())
        if answer is not None:
            pairs.append(indices.setdefault(cells[0], len(indices)))
            pairs.append(indices.setdefault(cells[1], len(indices)))
            same.append(answer)
        elif any(cells):
            odd.append((number, line, bool(pairs) or number > 10 or any(map(is_audio, cells))))
            if odd[-1][2]:
                break
    for number, line, certain in odd:  # lines above the trials are a title or a header, unless they name clips
        if certain or any(cell in indices for cell in split(line)):
            raise UserError(f"{path}:{number} is not a trial like the others: {line[:200]!r}. Write `1|0 ENROL TEST`.")
    if not pairs:
        raise UserError(f"{path} holds no trials. Write a line `1|0 ENROL TEST` for each.")
    answers = None if column is None else np.frombuffer(same, np.int8).astype(bool)
    return list(indices), Trials(np.frombuffer(pairs, np.int32).reshape(-1, 2), answers)


def locate(names: Sequence[str], clips: Iterable[tuple[str, str]], root: str, source: str) -> list[list[int]]:
    """For each name, the places of its clips among (id, path) pairs: one, or the channels of an array.

    A name is an id or a path. Leading folders and the suffix may be left out, as long as only one clip fits.
    """
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    paths = []
    for index, (identifier, path) in enumerate(clips):
        exact.setdefault(identifier, []).append(index)
        paths.append("/" + _stem(path or identifier))
        loose.setdefault(paths[-1].rpartition("/")[2], []).append(index)
    whole: dict[str, list[int]] = {}
    for index, path in enumerate(paths):
        whole.setdefault(path, []).append(index)

    def find(name: str) -> int:
        stem = _stem(name)
        found = exact.get(name) or whole.get("/" + _stem(os.path.join(root, stem)))
        found = found or [at for at in loose.get(stem.rpartition("/")[2], ()) if paths[at].endswith("/" + stem)]
        if len(found) != 1:
            problem = f"fits {len(found)} clips" if found else "is missing from, or unusable in,"
            raise UserError(f"The trials name '{name}', which {problem} {'of ' * bool(found)}{source}.")
        return found[0]

    return [[find(name.replace("{}", n)) for n in ARRAY_CHANNELS] if "{}" in name else [find(name)] for name in names]


def _stem(path: str) -> str:
    path = os.path.normpath(re.sub(r"\\", "/", path)).lstrip("/")
    return os.path.splitext(path)[0] if is_audio(path) else path


def make_trials(speakers: Sequence[str], sessions: Sequence[str | None]) -> tuple[Trials, bool]:
    """All pairs of clips, or a seeded sample of a large set's; and whether the targets cross sessions.

    Two cuts of one recording share its room and microphone, so as targets they would flatter the model. They are used
    only if most speakers have just one session, since the rate would otherwise rest on a few.
    """
    rng, speaker = np.random.default_rng(0), np.unique(speakers, return_inverse=True)[1]
    labels = [
        f"{who}/{name}" if name is not None else f"clip {at}"
        for at, (who, name) in enumerate(zip(speaker, sessions, strict=True))
    ]
    session = np.unique(labels, return_inverse=True)[1]
    order = np.lexsort((session, speaker))
    # In this order, a clip's partners of each kind are one run of later clips.
    speaker_ends, session_ends = (_run_ends(keys[order]) for keys in (speaker, session))
    crossing, paired = (
        len(set(speaker[order][ends < speaker_ends])) for ends in (session_ends, np.arange(1, len(order) + 1))
    )
    across = 2 * crossing >= paired
    targets = _pairs(session_ends if across else np.arange(1, len(order) + 1), speaker_ends, rng)
    others = _pairs(speaker_ends, np.full(len(order), len(order)), rng)
    same = np.arange(len(targets) + len(others)) < len(targets)
    return Trials(order[np.concatenate([targets, others])], same), across and None not in sessions


def _run_ends(keys: np.ndarray) -> np.ndarray:
    ends = np.append(np.flatnonzero(np.diff(keys)) + 1, len(keys))
    return np.repeat(ends, np.diff(ends, prepend=0))


def _pairs(starts: np.ndarray, ends: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Up to MOST_MADE of the pairs (i, j) with starts[i] <= j < ends[i], without listing them all."""
    totals = np.cumsum(ends - starts)
    picks = rng.choice(totals[-1], MOST_MADE, replace=False) if totals[-1] > MOST_MADE else np.arange(totals[-1])
    first = np.searchsorted(totals, picks, side="right")
    return np.stack([first, ends[first] - (totals[first] - picks)], 1)
