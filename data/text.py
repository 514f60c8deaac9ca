"""Transcripts to token ids and back."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer

Normalizer = Literal["basic", "none"]
BLANK, UNKNOWN = "<ctc blank>", "<unknown character>"  # ids 0 and 1; the spaces keep text from spelling them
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
    def of_pieces(cls, texts: Iterable[str], size: int) -> "Vocabulary":
        """Byte-pair encoding: every character, and the commonest word pieces up to `size` tokens in all."""
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # loader workers are forked later
        tokenizer = Tokenizer(BPE(unk_token=UNKNOWN))
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        trainer = BpeTrainer(vocab_size=size, min_frequency=5, special_tokens=[BLANK, UNKNOWN], show_progress=False)
        tokenizer.train_from_iterator(texts, trainer)
        return cls(Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []})))

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        return cls(Tokenizer.from_buffer(path.read_bytes()))

    @property
    def tokens(self) -> list[str]:
        return sorted(ids := self.tokenizer.get_vocab(), key=ids.__getitem__)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.tokenizer.decode([index for index in ids if index > 1]).split())
