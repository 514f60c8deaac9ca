"""One clip's log-probabilities `[T, outputs]` to pieces of text, greedily or with a language model."""

import gzip
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torchaudio.functional import forced_align

from voxtrain.data.errors import UserError
from voxtrain.data.text import Vocabulary, is_unspaced
from voxtrain.models.ctc_losses import frames_needed


class Piece(NamedTuple):
    text: str  # with a space in front if it begins a word
    start: float  # in frames as decoded, and later in seconds
    end: float
    confidence: float


def greedy(log_probs: np.ndarray, vocabulary: Vocabulary) -> list[Piece]:
    return _along(log_probs.argmax(1), log_probs, vocabulary)


def _along(path: np.ndarray, log_probs: np.ndarray, vocabulary: Vocabulary) -> list[Piece]:
    """The tokens of a path, with repeats merged. A token's confidence is its highest probability."""
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    peaks = np.exp(np.maximum.reduceat(log_probs[np.arange(len(path)), path], starts))
    pieces, space = list[Piece](), ""
    runs = zip(path[starts].tolist(), starts.tolist(), [*starts[1:].tolist(), len(path)], peaks.tolist(), strict=True)
    for token, start, end, peak in runs:
        if (text := vocabulary.spellings[token]).isspace():
            space = " "
        elif text:
            begins = space or not (pieces or is_unspaced(text[0]))
            pieces.append(Piece(" " + text.lstrip() if begins else text, start, end, peak))
            space = ""
    return pieces


class BeamSearch:
    """Prefix beam search with an n-gram model of words. Words that it lacks are unlikely, not impossible."""

    def __init__(self, vocabulary: Vocabulary, path: str, weight: float, word_bonus: float, width: int) -> None:
        try:
            from ctc_beam_decoder import BeamSearchDecoder
        except ImportError:
            raise UserError("A language model needs the `lm` extra: pip install ctc-beam-decoder") from None
        if width < 1 or not np.isfinite([weight, word_bonus]).all():
            raise UserError("The beam must be at least 1 wide, and the language model's weights finite.")
        self.vocabulary, self.width, words = vocabulary, width, _words(path)
        # The tokens take the letter case of the language model, and the transcripts that of the tokens.
        ours, theirs = "".join(vocabulary.spellings), "".join(word for word in words if not word.startswith("<"))
        recase, self.restore = str, str
        if ours.islower() and theirs.isupper():
            recase, self.restore = str.upper, str.lower  # type: ignore[assignment]
        elif ours.isupper() and theirs.islower():
            recase, self.restore = str.lower, str.upper  # type: ignore[assignment]
        # The search takes one silent token, the blank.
        self.columns = [n for n, text in enumerate(vocabulary.spellings) if text or n == vocabulary.blank]
        space = "▁" if any(len(text) > 1 and text[0] == " " for text in vocabulary.spellings) else " "
        labels = [recase(vocabulary.spellings[n]).replace(" ", space) for n in self.columns]
        try:
            self.search = BeamSearchDecoder(labels, None, path, words, weight, word_bonus)
        except ValueError as error:
            raise UserError(f"{path} did not open as a language model: {error}") from None

    def __call__(self, log_probs: np.ndarray) -> list[Piece]:
        """The search gives the words. Its own times lag, so these come from aligning the words again."""
        text = self.restore(self.search.decode_beams(log_probs[:, self.columns], self.width)[0][0])
        if not (tokens := self.vocabulary.encode(text)):
            return []
        if frames_needed(tokens) > len(log_probs):  # the search spelt it in fewer tokens than the tokenizer does
            return greedy(log_probs, self.vocabulary)
        path, _ = forced_align(torch.from_numpy(log_probs)[None], torch.tensor([tokens]), blank=self.vocabulary.blank)
        return _along(path[0].numpy(), log_probs, self.vocabulary)


def _words(path: str) -> list[str]:
    """The unigrams of an ARPA file."""
    try:
        with (gzip.open if path.lower().endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
            lines = (line.split() for line in iter(lambda: file.readline(10_000), ""))
            if ["\\1-grams:"] not in islice(lines, 1000):
                raise ValueError("it has no \\1-grams: section")
            words = []
            for cells in filter(None, lines):
                if cells[0].startswith("\\"):
                    break
                words.append(cells[1])
            return words
    except (OSError, ValueError, IndexError, EOFError) as error:
        raise UserError(f"{path} did not open as an ARPA language model: {error}") from None
