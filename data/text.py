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

from voxtrain.data.errors import UserError

Normalizer = Literal["basic", "none"]
BLANK, UNKNOWN = "<ctc blank>", "<unknown character>"  # ids 0 and 1; the spaces keep text from spelling them
SPOKEN_PUNCTUATION = "%&#@"
SILENT = "\u00ad\u200b\u200e\u200f\ufeff՛՜՞"  # invisible marks, and those that Armenian sets inside a word
SPELLING_PUNCTUATION = "׳״·"  # Hebrew's geresh and gershayim, and the dot of Catalan's l·l


class _Unpunctuated(dict[int, str]):
    """A table for `str.translate`, filled as characters are met. Punctuation becomes NUL."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kind = unicodedata.category(character)
        if character in "'’‘":
            self[code] = "'"
        elif character in SILENT:
            self[code] = ""
        elif kind == "Cc" or (kind[0] == "P" and character not in SPOKEN_PUNCTUATION + SPELLING_PUNCTUATION):
            self[code] = "\0"
        else:
            self[code] = character
        return self[code]


_UNPUNCTUATED = _Unpunctuated()
_QUOTE = re.compile(r"(?<!\S)'+|'+(?!\S)")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")
_NO_BREAK = re.compile(f"(?<={_UNSPACED.pattern})\0+(?={_UNSPACED.pattern})")  # such scripts get no space for a comma
_LONE_DOT = re.compile("(?<!l)·|·(?!l)")


def normalize(text: str, normalizer: Normalizer) -> str:
    """`basic` lowers the case and drops punctuation. Letters, marks, digits and inner apostrophes always survive."""
    if normalizer == "basic":
        text = text.replace("İ", "i").lower().translate(_UNPUNCTUATED)
        text = (text if text.isascii() else _NO_BREAK.sub("", _LONE_DOT.sub("\0", text))).replace("\0", " ")
        text = _QUOTE.sub("", text) if "'" in text else text
    return " ".join(unicodedata.normalize("NFC", text).split())


def is_unspaced(character: str) -> bool:
    """Whether it belongs to a script that is written without spaces. Marks belong to the letter before them."""
    return bool(_UNSPACED.match(character)) and unicodedata.category(character)[0] != "M"


class Vocabulary:
    """The tokens that a recogniser writes. The CTC blank never stands for an unknown character."""

    def __init__(self, tokenizer: Tokenizer, blank: int = 0) -> None:
        self.tokenizer, self.blank, ids = tokenizer, blank, tokenizer.get_vocab()
        self.tokens = sorted(ids, key=ids.__getitem__)
        specials = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
        specials |= {self.tokens[blank], getattr(tokenizer.model, "unk_token", UNKNOWN)}
        space = " " if isinstance(tokenizer.decoder, decoders.Fuse) else "▁"
        # What each token writes.
        self.spellings = ["" if token in specials else token.replace(space, " ") for token in self.tokens]

    @classmethod
    def of_characters(cls, texts: Iterable[str]) -> "Vocabulary":
        characters: set[str] = set()
        for text in texts:
            characters.update(text)
        return cls._spelled([BLANK, UNKNOWN, *sorted(characters)], 0)

    @classmethod
    def of_letters(cls, letters: Sequence[str | None], blank: int) -> "Vocabulary":
        """Someone else's, in their order. None writes nothing."""
        first = {letter: number for number, letter in reversed(list(enumerate(letters)))}
        names = [letter if letter and first[letter] == n else f"<output {n}>" for n, letter in enumerate(letters)]
        vocabulary = cls._spelled(names, blank)
        vocabulary.spellings = [letter or "" for letter in letters]
        return vocabulary

    @classmethod
    def _spelled(cls, tokens: list[str], blank: int) -> "Vocabulary":
        tokenizer = Tokenizer(BPE({token: index for index, token in enumerate(tokens)}, merges=[], unk_token=UNKNOWN))
        tokenizer.decoder = decoders.Fuse()
        return cls(tokenizer, blank)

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
    def load(cls, path: Path, blank: int = 0) -> "Vocabulary":
        return cls(Tokenizer.from_buffer(path.read_bytes()), blank)

    def extended(self, texts: Iterable[str]) -> "Vocabulary":
        """With a token at the end for each character of `texts` that has none."""
        fused = isinstance(self.tokenizer.decoder, decoders.Fuse)
        new = sorted(set(Vocabulary.of_characters(texts).tokens[2:]) - {*self.tokens, "" if fused else " "})
        state = json.loads(self.tokenizer.to_str())
        if new and state["model"]["type"] != "BPE":
            raise UserError(f"The model's tokenizer cannot take {', '.join(map(repr, new))}. Add --new_vocabulary.")
        if new:
            state["model"]["vocab"] = {token: index for index, token in enumerate(self.tokens + new)}
        return Vocabulary(Tokenizer.from_str(json.dumps(state)), self.blank)

    def ids_in(self, other: "Vocabulary") -> list[int | None]:
        """For each token, the one of `other` that writes the same, if need be in another letter case."""
        exact = {text: index for index, text in enumerate(other.spellings) if text}
        folded = {text.lower(): index for text, index in exact.items()}
        silent = {token: index for index, token in enumerate(other.tokens) if not other.spellings[index]}
        pairs = zip(self.tokens, self.spellings, strict=True)
        ids = [exact.get(text, folded.get(text.lower())) if text else silent.get(token) for token, text in pairs]
        ids[self.blank] = other.blank
        return ids

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids
