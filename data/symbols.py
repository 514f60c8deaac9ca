"""Text to the symbols that a voice is trained on: espeak's phonemes, plain characters, or ready-made tokens."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple

from voxtrain.data.errors import UserError
from voxtrain.data.spoken import sentences, spell_out

START, END, SPACE = "<s>", "</s>", " "
STRESS_MARKS = ("", "ˈ", "ˌ")
PAUSES = {
    **dict.fromkeys(",;:—–()[]{}，、；：،", ","),
    **dict.fromkeys(".…。।", "."),
    **dict.fromkeys("?？؟", "?"),
    "!": "!",
    "！": "!",
}
UNSPOKEN = "\"“”„«»‹›‘’'¿¡-‐‑\u00ad\u200b\u200c\u200d\ufeff"  # they shape the words, and have no sound of their own
# A mark with a letter or digit on both sides, as in 3.5 or z.B., belongs to its word.
PAUSE = re.compile(rf"((?<!\w)[.,:]|[.,:](?!\w)|[{re.escape(''.join(PAUSES.keys() - set('.,:')))}])")


@dataclass(frozen=True)
class TextConfig:
    """How text is read.

    Args:
        units: "phonemes" come from espeak-ng. "tokens" takes the text as symbols with spaces between them.
        language: An espeak-ng language, such as en-us, en-gb, de or ru. It also decides how numbers are spoken.
    """

    units: Literal["phonemes", "characters", "tokens"] = "phonemes"
    language: str = "en-us"


class Reading(NamedTuple):
    symbols: tuple[str, ...]  # a stressed phoneme starts with its mark
    lost: frozenset[str]  # characters that espeak passes over


@cache
def _espeak(language: str) -> Any:
    import espeakng_loader
    from phonemizer.backend.espeak.wrapper import EspeakWrapper

    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    espeak = EspeakWrapper()
    try:
        espeak.set_voice(language.lower())
    except RuntimeError:
        known = ", ".join(sorted({voice.language for voice in espeak.available_voices()}))
        raise UserError(f"espeak-ng has no --text.language '{language}'. It has: {known}.") from None
    return espeak


def _phonemes(text: str, language: str) -> list[str]:
    spoken = re.sub(r"\([a-z-]+\)", "", _espeak(language).text_to_phonemes(text))  # notes of a change of language
    return [symbol for word in spoken.split() for symbol in [SPACE, *word.split("_")] if symbol.strip("ˈˌ")][1:]


@cache
def _is_lost(character: str, language: str) -> bool:
    if character in PAUSES or character in UNSPOKEN or character.isspace() or unicodedata.category(character)[0] == "M":
        return False
    if character.isalnum():
        # Of a script that it cannot read, espeak says only that it is a letter: "Chinese letter".
        return bool(re.search("^$|l[ˈˌ]?ɛ[tɾ][əɚ]$", "".join(_phonemes(character, language))))
    # espeak names some signs when they stand alone, and drops them from a sentence.
    return len(_phonemes(f"1 {character} 1", language)) <= len(_phonemes("1 1", language))


def _spelt_out(text: str, config: TextConfig) -> str:
    text = unicodedata.normalize("NFC", text)
    if (
        text.isupper() and " " in text.strip() and not re.search(r"\d", text)
    ):  # as in LibriSpeech; espeak would spell out IT and US
        text = text.lower()
    return spell_out(
        text.replace("’", "'").replace("--", "—").replace(" - ", "—"), config.language, config.units == "phonemes"
    )


@lru_cache(maxsize=20_000)
def read(text: str, config: TextConfig) -> Reading:
    """One utterance. Pauses become `,` `.` `?` or `!`, and `START` and `END` take up the silence around it."""
    if config.units == "tokens":
        return Reading(tuple(text.split()), frozenset())
    text, symbols, lost = _spelt_out(text, config), list[str](), frozenset[str]()
    if config.units == "phonemes":
        lost = frozenset(character for character in text if _is_lost(character, config.language))
        text = text.translate(dict.fromkeys(map(ord, lost), " "))
    for piece in PAUSE.split(text):
        if piece in PAUSES:
            symbols += [PAUSES[piece]] if symbols and symbols[-1] not in PAUSES else []
        elif config.units == "phonemes":
            symbols += _phonemes(piece, config.language) if piece.strip(UNSPOKEN + " ") else []
        else:
            symbols += " ".join(re.sub(rf"(?!(?<=\w)'\w)[{re.escape(UNSPOKEN)}]", " ", piece.lower()).split())
    return Reading((START, *symbols, END) if symbols else (), lost)


def read_sentences(text: str, config: TextConfig) -> list[Reading]:
    if config.units == "tokens":
        return [read(line, config) for line in text.splitlines()]
    paragraphs = (_spelt_out(paragraph, config) for paragraph in re.split(r"\n\s*\n", text))
    return [read(sentence, config) for paragraph in paragraphs for sentence in sentences(paragraph)]


class Alphabet:
    """Numbers symbols. Stress is kept apart, so a vowel that was only ever unstressed can still be stressed."""

    def __init__(self, symbols: Sequence[str], config: TextConfig) -> None:
        self.symbols, self.config = list(symbols), config
        self.numbers = {symbol: number for number, symbol in enumerate(symbols)}

    def extended(self, texts: Iterable[str]) -> "Alphabet":
        """With the further symbols of `texts` after its own, whose numbers stay."""
        found = {symbol for text in texts for symbol in read(text, self.config).symbols}
        return Alphabet(
            self.symbols + sorted({self._parts(symbol)[0] for symbol in found} - set(self.symbols)), self.config
        )

    def _parts(self, symbol: str) -> tuple[str, int]:
        stressed = self.config.units == "phonemes" and symbol[0] in STRESS_MARKS
        return (symbol[1:], STRESS_MARKS.index(symbol[0])) if stressed else (symbol, 0)

    def encode(self, reading: Reading) -> tuple[list[int], set[str]]:
        """Tokens, and what had to be left out. An unknown compound phoneme is said as its known parts."""
        tokens, lost = [], set(reading.lost)
        for symbol in reading.symbols:
            rest, stress = self._parts(symbol)
            if rest not in self.numbers and rest in PAUSES and self.config.units != "tokens":
                rest = next((pause for pause in (".", ",", SPACE) if pause in self.numbers), rest)
            while rest:
                starts = (
                    (rest[:size] for size in range(len(rest), 0, -1)) if self.config.units == "phonemes" else [rest]
                )
                if known := next((start for start in starts if start in self.numbers), None):
                    tokens.append(self.numbers[known] * len(STRESS_MARKS) + stress)
                    rest, stress = rest[len(known) :], 0
                else:
                    lost.add(rest)
                    break
        return tokens, lost

    def decode(self, tokens: Iterable[int]) -> list[str]:
        pairs = (divmod(token, len(STRESS_MARKS)) for token in tokens)
        return [STRESS_MARKS[stress] + self.symbols[number] for number, stress in pairs]
