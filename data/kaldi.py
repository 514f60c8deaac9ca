"""Kaldi's data folders. A `wav.scp` entry that is a shell command is understood, or refused, and never run."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from voxtrain.data.errors import UserError
from voxtrain.data.listings import lines
from voxtrain.data.rows import Row

# Whole commands that only decode FILE, as patterns over their words. Resampling and mixing down are done anyway.
_FILE = r"(?P<file>[^\0-][^\0]*|-)"
_SOX_INPUT = r"(-V\d?|-[qRDG]|-t \.?(wav(pcm)?|flac|mp3|sph|ogg)|-c 1|-e signed-integer)"
_SOX_OUTPUT = r"(-[rb] \d+k?|-c ?1|-t \.?wav(pcm)?|-e [a-z-]+|--(rate|bits)[ =]\d+k?|-V\d?|-[qRDG])"
_FFMPEG_QUIET = r"(-(v|loglevel) \w+|-nostdin|-hide_banner|-nostats|-y)"
_FFMPEG_OUTPUT = r"(-f wav|-(acodec|c:a) pcm_\w+|-ar \d+|-ab \w+|-ac 1|-vn|-map_channel 0\.0\.(?P<from0>\d+))"
DECODERS = [
    re.compile(pattern.replace(" ", "\0"))
    for pattern in (
        rf"cat {_FILE}",
        rf"flac( -[cds]+| --(decode|stdout|silent|totally-silent))+ {_FILE}",
        rf"sph2pipe( -f (wav|rif)| -p| -c (?P<from1>[1-9]\d*))* {_FILE}",
        rf"ffmpeg( {_FFMPEG_QUIET})* -i {_FILE}( {_FFMPEG_QUIET}| {_FFMPEG_OUTPUT})* (-|pipe:1?)",
        rf"sox( {_SOX_INPUT})* {_FILE}( {_SOX_OUTPUT})* -"
        r"( rate( -[qlmhv])? \d+k?| channels 1| remix (?P<from1>[1-9]\d*))*",
    )
]
REFUSAL = "a shell command that does more than decode, and none is ever run: write its output to a file and list that"


def decoded_file(command: str) -> tuple[str, int | None] | None:
    """The file and the channel, counted from 0, that a pipeline decodes. None if it may do anything else."""
    lexer = shlex.shlex(re.sub(r"\s2> ?/dev/null", "", command).rstrip("| \t"), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        return None
    if any(re.search(r"[$`\0]|^[();<>&]+$", word) for word in words):
        return None
    path, channel = None, None
    for stage in "\0".join(words).split("\0|\0"):
        program, gap, rest = stage.partition("\0")
        match = next(filter(None, (each.fullmatch(os.path.basename(program) + gap + rest) for each in DECODERS)), None)
        if not match or (match["file"] == "-") != (path is not None):
            return None
        path, found = path or match["file"], match.groupdict()
        if channel is None and (number := found.get("from0") or found.get("from1")):
            channel = int(number) - bool(found.get("from1"))
    return (path, channel) if path else None


def _entries(path: Path) -> dict[str, tuple[int, str]]:
    entries: dict[str, tuple[int, str]] = {}
    for number, line in lines(path) if path.exists() else ():
        key, *value = line.split(maxsplit=1)
        if entries.setdefault(key, (number, "".join(value)))[1] != "".join(value):
            raise UserError(f"{path}:{number} gives '{key}' a second, different entry. Keep one.")
    return entries


def kaldi(folder: Path, audio_root: str | None = None) -> Iterator[Row]:
    """`wav.scp`, with `utt2spk`, `text` and `segments` where they exist. Paths start at `audio_root`, if given."""
    recordings, segments, speakers, texts = (_entries(folder / n) for n in ("wav.scp", "segments", "utt2spk", "text"))
    files = {
        key: decoded_file(entry) if entry.endswith("|") else (entry, None) for key, (_, entry) in recordings.items()
    }
    # Kaldi's own paths start at the recipe's root, above data/SET.
    sample = [path for path, _ in islice(filter(None, files.values()), 100)]
    root = max([folder, *folder.parents[:3], Path.cwd()], key=lambda at: sum(os.path.exists(at / p) for p in sample))
    up = "" if audio_root or root == folder else os.path.relpath(root.resolve(), folder.resolve())
    for key, (number, value) in (segments or recordings).items():
        row = Row(key, f"{'segments' if segments else 'wav.scp'}:{number}")
        row.speaker, row.text = speakers.pop(key, (0, None))[1] or None, texts.pop(key, (0, None))[1]
        try:
            if segments:
                row.session, start, end = value.split()[:3]
                row.start, row.duration = float(start), None if float(end) == -1 else float(end) - float(start)
            if file := files[row.session or key]:
                row.audio, row.channel = file[0] if "://" in file[0] else os.path.join(up, file[0]), file[1]
            else:
                row.problem = REFUSAL
        except (ValueError, KeyError):
            row.problem = "bad segment: it needs a recording of wav.scp, a start and an end"
        yield row
    for name, entries in ("utt2spk", speakers), ("text", {k: v for k, v in texts.items() if k not in speakers}):
        for key, (number, _) in entries.items():
            yield Row(key, f"{name}:{number}", problem=f"no audio: '{key}' is in {name} alone")
