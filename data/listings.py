"""Layouts that list audio files. Each reader yields rows whose paths are relative to the folder it was given."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

from voxtrain.data.errors import UserError
from voxtrain.data.rows import Row, find_columns, row_from_record
from voxtrain.data.splits import SPLIT_IN_PATH

AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".aiff", ".aif", ".sph", ".m4a", ".aac", ".webm", ".wma"}
LIST_SUFFIXES = ".jsonl", ".json", ".csv", ".tsv", ".parquet", ".tar", ".tar.gz", ".tgz", "wav.scp"
TRANSCRIPTS = ".normalized.txt", ".txt", ".lab"  # beside a clip, in order of preference
CONTAINER = re.compile(r"wavs?(\d\w*)?|aac|flac|mp3|audios?|clips|data|dr[1-8]")  # not speakers; the last is TIMIT's
LONGEST_LINE = 1_000_000  # characters


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a UTF-8 file, without the empty ones."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE:
                    raise UserError(f"{path}:{number} is over {LONGEST_LINE:,} characters long. Give each row a line.")
                if line := line.rstrip():
                    yield number, line
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def files_below(folder: Path) -> list[str]:
    """Sorted relative paths, through links. Hidden files, such as macOS's `._x.wav`, are not data."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        prefix = "" if parent == str(folder) else os.path.relpath(parent, folder) + "/"
        found += [prefix + name for name in names if not name.startswith(".")]
    return sorted(found)


def is_audio(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES


def is_list(name: str) -> bool:
    return name.lower().endswith(LIST_SUFFIXES)


def manifest(path: Path, chosen: Mapping[str, str]) -> Iterator[Row]:
    """A NeMo manifest: a JSON object a line."""
    known: dict[tuple[str, ...], dict[str, str]] = {}
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)  # speaker 7.10 is not speaker 7.1
    for number, line in lines(path):
        where = f"{path.name}:{number}"
        try:
            record = decoder.decode(line)
            if (keys := tuple(record.keys())) not in known:
                known[keys] = find_columns(keys, chosen, where)
            yield row_from_record(record, known[keys], where)
        except (ValueError, AttributeError, RecursionError):
            yield Row(where, where, problem="the line is not a JSON object; a manifest has one object a line")
        except UserError as error:
            yield Row(where, where, problem=str(error))


def librispeech(folder: Path, files: list[str]) -> Iterator[Row]:
    """`SPEAKER/CHAPTER/SPEAKER-CHAPTER-N.flac` beside `SPEAKER-CHAPTER.trans.txt`, at any depth."""

    def row(identifier: str, where: str, name: str, **fields: Any) -> Row:
        speaker, chapter, *_ = *identifier.split("-"), None
        return Row(identifier, where, name, speaker=speaker, session=chapter, **fields)

    audio = {os.path.splitext(name)[0]: name for name in files if is_audio(name)}
    for listing in (name for name in files if name.lower().endswith(".trans.txt")):
        for number, line in lines(folder / listing):
            identifier, *text = line.split(maxsplit=1)
            name = audio.pop(os.path.join(os.path.dirname(listing), identifier), "")
            problem = None if name else f"no audio file for '{identifier}' lies beside {listing}"
            yield row(identifier, f"{listing}:{number}", name, text="".join(text), problem=problem)
    for stem, name in audio.items():  # recordings that no transcript mentions
        yield row(os.path.basename(stem), name, name)


def speaker_tree(folder: Path, files: list[str]) -> Iterator[Row]:
    """`SPEAKER/CLIP` or, as in VoxCeleb, `SPEAKER/SESSION/CLIP`. A file at the top has no speaker.

    A clip's transcript is the text file of the same name: beside it or, as in VCTK, in `txt/SPEAKER`.
    """
    audio = [name.split("/") for name in files if is_audio(name)]
    depth = _speakers_depth(audio)
    texts = {(stem, suffix.lower()): stem + suffix for stem, suffix in map(_stem, files) if not is_audio("a" + suffix)}
    for parts in audio:
        above = parts[: min(depth, len(parts) - 1)]
        name, folders = "/".join(parts), parts[len(above) if above and _is_container(above[-1]) else 0 : -1]
        row = Row(name, name, name, speaker=folders[0] if folders else None, session="/".join(folders[1:]) or None)
        stem = os.path.splitext(name)[0]
        apart = "/".join([*above[:-1], "txt", *folders[:1], re.sub(r"_mic\d$", "", os.path.basename(stem))])
        if found := next(
            filter(None, (texts.get((at, suffix)) for at in (stem, apart) for suffix in TRANSCRIPTS)), None
        ):
            try:
                row.text = _transcript(folder / found, timit=(stem, ".phn") in texts)
            except UserError as error:
                row.problem = f"bad transcript: {error}"
        yield row


def _speakers_depth(audio: list[list[str]]) -> int:
    """How many levels of folders lie above the speakers. A lone folder counts if a container and speakers follow it."""
    depth = 0
    for level in count():
        heads = Counter(parts[level] for parts in audio if len(parts) > level + 1)
        if 2 * sum(clips for name, clips in heads.items() if _is_container(name)) > len(audio):
            if depth == level or any(len(parts) > level + 2 for parts in audio):
                depth = level + 1
        elif len(heads) != 1:
            break
    return depth


@lru_cache(1024)
def _is_container(folder: str) -> bool:
    return bool(CONTAINER.fullmatch(folder.lower()) or SPLIT_IN_PATH.search(folder.lower()))


def _stem(name: str) -> tuple[str, str]:
    return (name[:-15], name[-15:]) if name.endswith(".normalized.txt") else os.path.splitext(name)


def _transcript(path: Path, timit: bool) -> str:
    if path.exists() and path.stat().st_size > LONGEST_LINE:
        raise UserError(f"{path} is over {LONGEST_LINE:,} bytes long.")
    text = " ".join(line.strip() for _, line in lines(path))
    return re.sub(r"^\d+ \d+ ", "", text) if timit else text  # TIMIT's begin with their first and last sample
