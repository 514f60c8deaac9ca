"""CSV, TSV and LJSpeech lists of audio files, as people and spreadsheets save them."""

import csv
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice, product
from pathlib import Path

from voxtrain.data.errors import UserError
from voxtrain.data.listings import files_below, is_audio, lines
from voxtrain.data.rows import USUAL_COLUMNS, Row, column_key, find_columns, row_from_record

SEPARATORS = "\t,;|"
HEADINGS = {*USUAL_COLUMNS["id"], "name", "key", "clip", "utterance"}
TOP_LINES = 30  # in which the header is looked for


def _split(line: str, separator: str) -> list[str]:
    """A line is parsed alone, so a stray quote cannot swallow the rows below it. It is then plain text."""
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = line.split(separator)
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _header(path: Path, top: list[str], chosen: Mapping[str, str]) -> tuple[int, str, list[str]]:
    """Where the rows begin among the `top` lines, the separator, and the columns' names."""
    tries = [(at, separator, _split(line, separator)) for (at, line), separator in product(enumerate(top), SEPARATORS)]
    tries = [(at, separator, cells) for at, separator, cells in tries if len(cells) > 1]
    audio = {column_key(chosen["audio"])} if "audio" in chosen else set(USUAL_COLUMNS["audio"])
    rows = [entry for entry in tries if any(map(is_audio, entry[2]))]
    votes = Counter(separator for _, separator, _ in rows)  # another separator may be part of a name or a sentence
    first = next((entry for entry in rows if votes[entry[1]] == max(votes.values())), None)
    for at, separator, cells in reversed([entry for entry in tries if first is None or entry[0] < first[0]]):
        if audio & set(map(column_key, cells)):
            return at + 1, separator, cells
    if first is None:
        raise UserError(f"{path} names no audio file in its first {TOP_LINES} lines. Give it the columns path,speaker.")
    at, separator, cells = first
    if at and len(above := _split(top[at - 1], separator)) == len(cells):
        return at, separator, above
    # With no header, only `path,speaker` is clear: a second column of sentences might be anything.
    if len(cells) != 2 or any(" " in cell and not is_audio(cell) for cell in cells):
        raise UserError(f"{path} has no header. Add a first line that names its columns, such as path,speaker,text.")
    return at, separator, ["path", "speaker"] if is_audio(cells[0]) else ["speaker", "path"]


def is_ljspeech(path: Path) -> bool:
    """Whether most lines are cut by `|`, under no header that names an audio column."""
    top = [line.split("|") for _, line in islice(lines(path), TOP_LINES)]
    named = any(column_key(cell) in USUAL_COLUMNS["audio"] for cells in top[:5] for cell in cells[:1])
    return 2 * sum(len(cells) > 1 for cells in top) >= len(top) > 0 and not named


def ljspeech(path: Path) -> Iterator[Row]:
    """`ID|text` or `ID|text|normalised text`, with the audio in `wavs/`. Quotes are plain text."""
    audio = {
        key: name for name in files_below(path.parent) if is_audio(name) for key in (os.path.splitext(name)[0], name)
    }
    entries = [(number, [cell.strip() for cell in line.split("|")]) for number, line in lines(path)]
    middles = [cells[1] for _, cells in entries if len(cells) > 2 and cells[2] not in ("", cells[1])]
    # Piper's lists are `ID|speaker|text`: there the middle is never the text, and it repeats.
    speakers = len(middles) > len(entries) / 2 and len(set(middles)) <= len(middles) / 2
    begun = False
    for number, (identifier, *texts) in entries:
        found = (audio.get(folder + identifier) for folder in ("wavs/", "wav/", "Wavs/", "WAVS/", "audio/", ""))
        name = next(filter(None, found), "")
        if not (identifier or any(texts)) or not (
            begun or name or (any(texts) and column_key(identifier) not in HEADINGS)
        ):
            continue  # an empty row, a title or a header
        row, begun = Row(identifier, f"{path.name}:{number}", name, next(filter(None, texts[::-1]), "")), True
        if speakers:
            row.speaker, row.text = (texts[0] or None, texts[1]) if len(texts) > 1 else (None, row.text)
        if any(texts[2:]):
            row.problem = "too many cells: the text may not hold a |"
        elif not name:
            row.problem = f"no such file: wavs/{identifier}.wav"
        yield row


def table(path: Path, chosen: Mapping[str, str]) -> Iterator[Row]:
    numbered = lines(path)
    top = list(islice(numbered, TOP_LINES))
    start, separator, names = _header(path, [line for _, line in top], chosen)
    columns = find_columns(names, chosen, str(path))
    for number, line in chain(top[start:], numbered):
        where, cells = f"{path.name}:{number}", _split(line, separator)
        if len(cells) > len(names):
            yield Row(where, where, problem=f"too many cells: {len(cells)} under {len(names)} names; quote the text")
        elif cells and cells != names:
            yield row_from_record(dict(zip(names, cells, strict=False)), columns, where)
