"""CSV, TSV and LJSpeech lists of audio files, as people and spreadsheets save them."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, product
from pathlib import Path

from voxtrain.data.errors import UserError
from voxtrain.data.listings import LONGEST_LINE, files_below, is_audio, lines
from voxtrain.data.remote import is_url
from voxtrain.data.rows import USUAL_COLUMNS, Row, column_key, find_columns, row_from_record

SEPARATORS = "\t,;|"
HEADINGS = {*USUAL_COLUMNS["id"], "name", "key", "clip", "utterance"}
TOP_LINES = 30  # in which the header is looked for


csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))


def _cells(line: str, separator: str) -> list[str]:
    """A line is parsed alone, so a stray quote cannot swallow the rows below it. Raises csv.Error on one."""
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))]


def _split(line: str, separator: str, quoting: bool = True) -> list[str]:
    """The cells up to the last filled one, with a stray quote as plain text."""
    cells = [cell.strip() for cell in line.split(separator)]
    if quoting and '"' in line:
        with suppress(csv.Error):
            cells = _cells(line, separator)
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
    alone = [_split(line, "\t") for line in top]
    if first is None and (paths := [at for at, cells in enumerate(alone) if len(cells) == 1 and is_audio(cells[0])]):
        return paths[0], "\t", [chosen.get("audio", "path")]
    if first is None:
        raise UserError(
            f"{path} names no audio file in its first {TOP_LINES} lines. "
            "Give it a path column or, for LJSpeech, lines of ID|text."
        )
    at, separator, cells = first
    if at and len(above := _split(top[at - 1], separator)) == len(cells):
        return at, separator, above
    # With no header, only `path,speaker` is clear: a second column of sentences might be anything.
    if len(cells) != 2 or any(" " in cell and not is_audio(cell) for cell in cells):
        raise UserError(f"{path} has no header. Add a first line that names its columns, such as path,speaker,text.")
    return at, separator, ["path", "speaker"] if is_audio(cells[0]) else ["speaker", "path"]


def is_ljspeech(path: Path, chosen: Mapping[str, str]) -> bool:
    """Whether most lines are cut by `|`, under no header that names an audio column or one of the user's."""
    top = [line.split("|") for _, line in islice(lines(path), TOP_LINES)]
    named = any(column_key(cell) in USUAL_COLUMNS["audio"] for cells in top[:5] for cell in cells[:1])
    named |= any(column_key(cell) in map(column_key, chosen.values()) for cells in top[:5] for cell in cells)
    return 2 * sum(len(cells) > 1 for cells in top) >= len(top) > 0 and not named


def is_common_voice(path: Path) -> bool:
    top = (re.split(f'[{SEPARATORS}"]', line) for _, line in islice(lines(path), TOP_LINES))
    return any({"client_id", "path", "sentence"} <= set(map(column_key, cells)) for cells in top)


def ljspeech(path: Path, root: str) -> Iterator[Row]:
    """`ID|text` or `ID|text|normalised text`, with the audio in `root/wavs`. Quotes are plain text."""
    entries = [(number, [cell.strip() for cell in line.split("|")]) for number, line in lines(path)]
    files = [f"wavs/{cells[0]}.wav" for _, cells in entries] if is_url(root) else files_below(Path(root))
    audio = {key: name for name in files if is_audio(name) for key in (os.path.splitext(name)[0], name)}
    # A third cell is the normalised text, unless it or the second is a speaker: never the text, and repeating.
    wide = [cells for _, cells in entries if len(cells) > 2 and cells[2] not in ("", cells[1])]
    repeating = (at for at in (1, 2) if len(entries) / 2 < len(wide) >= 2 * len({cells[at] for cells in wide}))
    speaker_at = next(repeating, None)
    width = 3 if 2 * sum(len(cells) > 2 for _, cells in entries) >= sum(len(cells) > 1 for _, cells in entries) else 2
    begun = False
    for number, cells in entries:
        found = (audio.get(folder + cells[0]) for folder in ("wavs/", "wav/", "Wavs/", "WAVS/", "audio/", ""))
        name = next(filter(None, found), "")
        heading = not begun and not name and (column_key(cells[0]) in HEADINGS or not any(cells[1:]))
        if heading or not any(cells):
            continue
        row, begun = Row(cells[0], f"{path.name}:{number}", name), True
        if any(cells[width:]):
            row.problem = "too many cells: the text may not hold a |"
        elif not name:
            row.problem = f"no such file: wavs/{row.id}.wav"
        if speaker_at and len(cells) > 2:
            row.speaker = cells.pop(speaker_at) or None
        row.text = next(filter(None, cells[:0:-1]), "")
        yield row


def _ambiguity(line: str, separator: str, width: int) -> str | None:
    """Why a row with a transcript might be misread. Only lists with commas or semicolons quote their cells reliably."""
    try:
        too_many = len(_cells(line, separator)) > width
    except csv.Error:
        return "a quote is not closed: a cell cannot span lines" if separator in ",;" else None
    return "too many cells: put quotes around text that holds the separator" if too_many and separator in ",;" else None


def table(path: Path, chosen: Mapping[str, str]) -> Iterator[Row]:
    numbered = lines(path)
    top = list(islice(numbered, TOP_LINES))
    start, separator, names = _header(path, [line for _, line in top], chosen)
    columns = find_columns(names, chosen, str(path))
    # As Common Voice is published, every quote is part of the text.
    quoting = not (top[0][1].startswith("client_id\tpath\t") and start == 1)
    for number, line in chain(top[start:], numbered):
        where, cells = f"{path.name}:{number}", _split(line, separator, quoting)
        if not cells or cells == names:
            continue
        row = row_from_record(dict(zip(names, cells, strict=False)), columns, where)
        if "text" in columns:
            row.problem = _ambiguity(line, separator, top[start - 1][1].count(separator) + 1) or row.problem
        if len(cells) > len(names):
            row.problem = row.problem or f"too many cells: {len(cells)} under {len(names)} names"
        yield row
