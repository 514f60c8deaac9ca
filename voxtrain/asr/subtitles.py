"""Timed words as SubRip and WebVTT."""

import html
from collections.abc import Iterator, Sequence

from voxtrain.asr.chunks import Word
from voxtrain.data.text import is_unspaced

CUE_CHARACTERS, CUE_SECONDS, PAUSE_SECONDS = 42, 6.0, 0.7
LINGER_SECONDS = 0.4  # CTC marks where a word's tokens are, which is less than the word takes to say or to read


def _cues(words: Sequence[Word]) -> Iterator[tuple[float, float, str]]:
    text, start, end = "", 0.0, 0.0
    for word in words:
        full = len(text) + len(word.text) >= CUE_CHARACTERS or word.end - start > CUE_SECONDS
        if text and (full or word.start - end > PAUSE_SECONDS):
            yield start, min(end + LINGER_SECONDS, word.start), text
            text = ""
        space = " " if text and not (is_unspaced(text[-1]) and is_unspaced(word.text[0])) else ""
        text, start, end = text + space + word.text, start if text else word.start, word.end
    if text:
        yield start, end + LINGER_SECONDS, text


def _clock(seconds: float, point: str) -> str:
    whole, milliseconds = divmod(round(1000 * seconds), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{point}{milliseconds:03}"


def srt(words: Sequence[Word]) -> str:
    # SubRip has no escapes. An invisible word joiner keeps text from being read as a tag or a time.
    inert = str.maketrans({"<": "<\u2060", "{": "{\u2060", ">": "\u2060>"})
    return "".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text.translate(inert)}\n\n"
        for number, (start, end, text) in enumerate(_cues(words), 1)
    )


def vtt(words: Sequence[Word]) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        for start, end, text in _cues(words)
    )
