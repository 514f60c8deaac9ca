"""Layouts that list audio files. Each reader yields rows whose paths are relative to the folder it was given."""

import json
import os
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from voxtrain.data.errors import UserError
from voxtrain.data.rows import Row, find_columns, row_from_record

AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".aiff", ".aif", ".sph", ".m4a"}
CONTAINERS = {"wav", "wavs", "aac", "flac", "audio", "clips", "data", "train", "dev", "test"}  # not speakers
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


def speaker_tree(files: list[str]) -> Iterator[Row]:
    """`SPEAKER/CLIP` or, as in VoxCeleb, `SPEAKER/SESSION/CLIP`. A file at the top has no speaker."""
    audio, depth = [name.split("/") for name in files if is_audio(name)], 0
    while all(len(parts) > depth + 1 and parts[depth].lower() in CONTAINERS for parts in audio):
        depth += 1
    for parts in audio:
        name, folders = "/".join(parts), parts[depth:-1]
        yield Row(name, name, name, speaker=folders[0] if folders else None, session="/".join(folders[1:]) or None)


def kaldi(folder: Path) -> Iterator[Row]:
    """`wav.scp`, with `utt2spk`, `text` and `segments` where they exist."""

    def read(name: str) -> dict[str, tuple[int, str]]:
        entries: dict[str, tuple[int, str]] = {}
        for number, line in lines(folder / name) if (folder / name).exists() else ():
            key, *value = line.split(maxsplit=1)
            if entries.setdefault(key, (number, "".join(value)))[1] != "".join(value):
                raise UserError(f"{folder / name}:{number} gives '{key}' a second, different entry. Keep one.")
        return entries

    recordings, segments, speakers, texts = map(read, ("wav.scp", "segments", "utt2spk", "text"))
    # Kaldi's own paths start at the recipe's root, above data/SET.
    sample = [path for _, path in islice(recordings.values(), 100)]
    root = max([folder, *folder.parents[:3], Path.cwd()], key=lambda at: sum(os.path.exists(at / p) for p in sample))
    for key, (number, value) in (segments or recordings).items():
        row = Row(key, f"{'segments' if segments else 'wav.scp'}:{number}")
        row.speaker, row.text = speakers.pop(key, (0, None))[1] or None, texts.pop(key, (0, None))[1]
        if segments:
            try:
                row.session, start, end = value.split()[:3]
                row.start, row.duration = float(start), None if float(end) == -1 else float(end) - float(start)
                value = recordings[row.session][1]
            except (ValueError, KeyError):
                row.problem = "bad segment: it needs a recording of wav.scp, a start and an end"
        if value.endswith("|"):
            row.problem = "a shell command, and those are never run: write its output to a file and list that"
        row.audio = os.path.join(os.path.relpath(root.resolve(), folder.resolve()), value) if root != folder else value
        yield row
    for name, entries in ("utt2spk", speakers), ("text", {k: v for k, v in texts.items() if k not in speakers}):
        for key, (number, _) in entries.items():
            yield Row(key, f"{name}:{number}", problem=f"no audio: '{key}' is in {name} alone")
