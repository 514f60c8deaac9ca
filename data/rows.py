"""The one row shape that every source yields."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.remote import is_url, shown

REMOTE_BYTES = 1 << 20  # a file on a server is fetched whole up to this size
USUAL_RATES = 8000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000
LONGEST_TEXT = 10_000  # characters to train on: four times what the fastest speech fits into the longest clip


@dataclass(slots=True)
class Row:
    """One utterance, undecoded."""

    id: str
    where: str  # the line or row that lists it; unique within its corpus
    audio: str | bytes = ""  # a path, or the file itself
    text: str | None = None
    speaker: str | None = None
    session: str | None = None  # the recording that it was cut from, where the layout tells
    start: float = 0.0  # seconds into the file
    duration: float | None = None  # None: to the file's end
    durations: str | None = None  # reference seconds of each token, with spaces between them
    channel: int | None = None  # counted from 0. None: the mean of all
    problem: str | None = None  # why the source could not make sense of this row
    corpus: int = 0  # its corpus's place among those read together


def check_text_length(row: Row) -> None:
    if (length := len(row.text or "")) > LONGEST_TEXT:
        raise UnusableRow(f"transcript too long: {length:,} characters, and the limit is {LONGEST_TEXT:,}")


def weight_of(row: Row) -> int:
    """The bytes that it holds, or is taken to hold once its audio has been fetched."""
    return REMOTE_BYTES if is_url(row.audio) else len(row.audio)


@dataclass(frozen=True)
class Skip:
    """A row that was left out. It is a fault unless the user's own length filter removed it."""

    corpus: int
    id: str
    where: str
    reason: str
    fault: bool = True

    @classmethod
    def of(cls, row: Row, reason: object, fault: bool = True) -> "Skip":
        return cls(row.corpus, row.id, row.where, str(reason), fault)


# Lower case, in order of preference.
USUAL_COLUMNS = {
    "audio": (
        "audio",
        "audio_filepath",
        "audio_file",
        "audio_path",
        "wav_path",
        "file_path",
        "filepath",
        "path",
        "file",
        "file_name",
        "filename",
        "wav",
        "flac",
        "mp3",
        "opus",
    ),
    "text": ("text", "sentence", "transcription", "transcript", "normalized_text", "txt"),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id", "spk", "speaker_name", "label"),
    "session": ("session", "session_id", "recording", "recording_id", "chapter_id", "video_id"),
    "id": ("id", "utt_id", "utterance_id", "__key__"),
    "durations": ("durations",),
    "offset": ("offset",),
    "duration": ("duration",),
    "start": ("start", "start_time", "begin", "begin_time", "start_seconds"),
    "end": ("end", "end_time", "stop", "end_seconds"),
    "problem": ("__problem__",),
}


def column_key(name: str) -> str:
    """`Speaker ID` is `speaker_id`."""
    return "_".join(name.lower().replace("-", " ").split())


def find_columns(present: Iterable[str], chosen: Mapping[str, str], source: str) -> dict[str, str]:
    """Map each role in `USUAL_COLUMNS` to the column that plays it. `chosen` holds the user's own choices."""
    names = {column_key(name): name for name in present}
    found = {}
    for role, usual in USUAL_COLUMNS.items():
        wanted = [column_key(chosen[role])] if role in chosen else usual
        if match := next((names[name] for name in wanted if name in names), None):
            found[role] = match
        elif role in chosen or role == "audio":
            raise UserError(
                f"{source} has no '{chosen.get(role, role)}' column. It has: {', '.join(names.values())}. "
                f"Name the right one with --{role}_column."
            )
    return found


def row_from_record(record: Mapping[str, Any], columns: Mapping[str, str], where: str) -> Row:
    """Make a row from a manifest's line or a table's row. Its path, if it has one, is still as written."""
    values = {role: record.get(name) for role, name in columns.items()}
    audio = values["audio"]
    name = audio if isinstance(audio, str) else None
    if isinstance(audio, dict):  # the storage of a `datasets.Audio` column
        name, audio = audio.get("path"), audio.get("bytes") or audio.get("path")
    name = shown(name) if name else None
    identifier, text = values.get("id"), values.get("text")
    row = Row(str(identifier if identifier is not None else name or where), where)
    labels = (values.get(role) for role in ("speaker", "session"))
    row.speaker, row.session = (None if label is None else str(label).strip() or None for label in labels)
    if isinstance(text, list | dict):
        row.problem = f"the transcript is a {type(text).__name__}, not text"
    elif text is not None:
        row.text = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
    if durations := values.get("durations"):
        row.durations = " ".join(map(str, durations)) if isinstance(durations, list) else str(durations)
    if audio and isinstance(audio, str | bytes):
        row.audio = audio
    else:
        row.problem = "no audio file is given"
    try:
        if span := _span(values, embedded=isinstance(audio, bytes)):
            (row.start, row.duration), row.session = span, row.session or name
    except ValueError as error:
        row.problem = f"bad segment: its times must be numbers of seconds ({error})"
    row.problem = values.get("problem") or row.problem
    return row


def _span(values: Mapping[str, Any], embedded: bool) -> tuple[float, float | None] | None:
    """The start and length of the part of its file that a row means, if it means a part."""

    def seconds(role: str) -> float | None:
        written = "" if values.get(role) is None else str(values[role])
        return float(re.sub(r",(?!\d{3}$)", ".", written)) if written else None  # 1,250 might be either

    # A duration cuts the file only beside an offset. Alone it is a note, often rounded or stale.
    if values.get("offset") not in (None, ""):
        return seconds("offset") or 0.0, seconds("duration")
    # Beside embedded audio, a start and an end only tell where it was cut from.
    if embedded or "start" not in values or (start := seconds("start")) is None or (end := seconds("end")) is None:
        return None
    rate = 1
    if (duration := seconds("duration")) and (guess := (end - start) / duration) > 1000:  # SpeechBrain counts samples
        rate = min(USUAL_RATES, key=lambda usual: abs(usual - guess))
    return start / rate, (end - start) / rate
