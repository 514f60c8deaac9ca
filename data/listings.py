"""Layouts that list audio files. Each reader yields rows whose paths are relative to the folder it was given."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from voxtrain.data.errors import UserError
from voxtrain.data.rows import Row, find_columns, row_from_record

AUDIO_SUFFIXES = {".wav", ".flac", ".mp3", ".ogg", ".opus", ".aiff", ".aif", ".sph", ".m4a"}
LONGEST_LINE = 1_000_000  # characters


def lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a UTF-8 file, stripped, without the empty ones."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), ""), 1):
                if len(line) > LONGEST_LINE:
                    raise UserError(f"{path}:{number} is over {LONGEST_LINE:,} characters long. Give each row a line.")
                if line := line.strip():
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
    audio = {os.path.splitext(name)[0]: name for name in files if is_audio(name)}
    for listing in (name for name in files if name.lower().endswith(".trans.txt")):
        for number, line in lines(folder / listing):
            identifier, *text = line.split(maxsplit=1)
            name = audio.pop(os.path.join(os.path.dirname(listing), identifier), "")
            problem = None if name else f"no audio file for '{identifier}' lies beside {listing}"
            yield Row(identifier, f"{listing}:{number}", name, "".join(text), identifier.split("-")[0], problem=problem)
    for stem, name in audio.items():  # recordings that no transcript mentions
        identifier = os.path.basename(stem)
        yield Row(identifier, name, name, speaker=identifier.split("-")[0])
