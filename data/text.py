"""Transcripts to token ids and back."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from tokenizers import Tokenizer, decoders
from tokenizers.models import BPE

Normalizer = Literal["basic", "none"]
BLANK, UNKNOWN = "<blank>", "<unk>"  # ids 0 and 1
SPOKEN_PUNCTUATION = "%&#@"


class _Unpunctuated(dict[int, str]):
    """A table for `str.translate`, filled as characters are met."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kind = unicodedata.category(character)
        if character in "'’":
            self[code] = "'"
        elif character in "\u00ad\u200b\u200e\u200f\ufeff":  # invisible, and no part of any spelling
            self[code] = ""
        elif kind == "Cc" or (kind[0] == "P" and character not in SPOKEN_PUNCTUATION):
            self[code] = " "
        else:
            self[code] = character
        return self[code]


_UNPUNCTUATED = _Unpunctuated()
_QUOTE = re.compile(r"(?<!\S)'+|'+(?!\S)")


def normalize(text: str, normalizer: Normalizer) -> str:
    """`basic` lowers the case and drops punctuation. Letters, marks, digits and inner apostrophes always survive."""
    if normalizer == "basic":
        text = _QUOTE.sub("", text.replace("İ", "i").lower().translate(_UNPUNCTUATED))
    return " ".join(unicodedata.normalize("NFC", text).split())


class Vocabulary:
    """The tokens that a recogniser writes. The CTC blank has id 0, and never stands for an unknown character."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    @classmethod
    def of_characters(cls, texts: Iterable[str]) -> "Vocabulary":
        characters: set[str] = set()
        for text in texts:
            characters.update(text)
        ids = {token: index for index, token in enumerate([BLANK, UNKNOWN, *sorted(characters)])}
        tokenizer = Tokenizer(BPE(ids, merges=[], unk_token=UNKNOWN))
        tokenizer.decoder = decoders.Fuse()
        return cls(tokenizer)

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        return cls(Tokenizer.from_buffer(path.read_bytes()))

    @property
    def tokens(self) -> list[str]:
        return [self.tokenizer.id_to_token(index) for index in range(self.tokenizer.get_vocab_size())]

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.tokenizer.decode([index for index in ids if index > 1]).split())
