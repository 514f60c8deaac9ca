import random
from itertools import pairwise

import jiwer
import numpy as np
import pytest

from voxtrain.asr import subtitles
from voxtrain.asr.chunks import CHUNK_SECONDS, OVERLAP_SECONDS, Chunk, Word, cut, join
from voxtrain.asr.decoding import BeamSearch, Piece, greedy
from voxtrain.asr.scoring import analyze
from voxtrain.data.audio import Clip
from voxtrain.data.errors import UserError
from voxtrain.data.rows import Row
from voxtrain.data.text import Vocabulary

ARPA = (
    """\\data\\
ngram 1=5
ngram 2=1

\\1-grams:
-9 <unk> 0
0 <s> 0
-0.3 </s> 0
-0.3 cat 0
-3 cot 0

\\2-grams:
-0.1 <s> cat

\\end\\
""".replace(" ", "\t")
    .replace("ngram\t", "ngram ")
    .replace("<s>\tcat", "<s> cat")
)


def frames(vocabulary, *choices):
    """A frame for each `{token: probability}`; the rest goes to the blank."""
    table = np.full((len(choices), len(vocabulary.tokens)), 1e-6, np.float32)
    for row, choice in zip(table, choices, strict=True):
        row[0] = max(1e-6, 1 - sum(choice.values()))
        row[[vocabulary.tokens.index(token) for token in choice]] = list(choice.values())
    return np.log(table)


def test_greedy_decoding_merges_repeats_and_times_each_word():
    vocabulary = Vocabulary.of_characters(["a b"])
    heard = frames(vocabulary, {"a": 0.6}, {"a": 0.9}, {}, {"a": 0.7}, {" ": 1}, {}, {"b": 0.8}, {" ": 1})
    transcript = join([Chunk(0, 8, greedy(heard, vocabulary))])
    assert (transcript.text, transcript.words) == ("aa b", [Word("aa", 0, 4, 0.7), Word("b", 6, 7, 0.8)])


def test_a_script_without_spaces_gets_none_and_is_timed_by_character():
    vocabulary = Vocabulary.of_characters(["你好"])
    transcript = join([Chunk(0, 2, greedy(frames(vocabulary, {"你": 1}, {"好": 1}), vocabulary))])
    assert (transcript.text, len(transcript.words)) == ("你好", 2) and "\n你好\n" in subtitles.srt(transcript.words)


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize("pieces", [False, True])
def test_a_language_model_in_either_case_overrules_a_close_call(tmp_path, case, pieces):
    vocabulary = Vocabulary.of_pieces(["c o a t"] * 9, 8) if pieces else Vocabulary.of_characters(["cat o"])
    first = next(token for token in ("▁c", "c") if token in vocabulary.tokens)
    heard = frames(vocabulary, {}, {first: 0.99}, {"o": 0.59, "a": 0.4}, {"t": 0.99}, {})
    (tmp_path / "lm.arpa").write_text(ARPA.replace("cat", case("cat")).replace("cot", case("cot")))
    assert "".join(piece.text for piece in greedy(heard, vocabulary)) == " cot"
    search = BeamSearch(vocabulary, str(tmp_path / "lm.arpa"), 0.5, 1, 16)
    assert join([Chunk(0, 5, search(heard))]).words == [("cat", 1, 4, 0.4)]
    assert search(frames(vocabulary, {}, {}, {})) == []


def test_what_is_not_a_language_model_is_refused(tmp_path):
    (tmp_path / "lm.arpa").write_text("some sentences\n")
    with pytest.raises(UserError, match="ARPA"):
        BeamSearch(Vocabulary.of_characters(["a"]), str(tmp_path / "lm.arpa"), 0.5, 1, 16)


@pytest.mark.parametrize("seed", range(20))
def test_chunks_cover_a_recording_and_join_to_each_word_once(seed):
    rng, words, at = random.Random(seed), [], 0.5
    seconds = rng.uniform(41, 400)
    while at < seconds - 1:
        words.append((f"w{len(words)}", at))
        at += rng.choice([0.3, 0.3, 0.4, 1.5, 9])
    parts = cut(Clip(Row("", ""), 44_100, 1000, round(seconds * 44_100), 16_000))
    assert (parts[0].first, parts[-1].first + parts[-1].frames) == (1000, 1000 + round(seconds * 44_100))
    assert all(a.first + a.frames - b.first == OVERLAP_SECONDS * 44_100 for a, b in pairwise(parts))
    assert max(part.seconds for part in parts) < CHUNK_SECONDS + 0.001
    chunks = []
    for part in parts:  # each hears the times a little differently, and nonsense at its cut edges
        start, end, shift = part.first / 44_100, (part.first + part.frames) / 44_100, rng.uniform(-0.03, 0.03)
        clear = (start + 0.6 * (part is not parts[0]), end - 0.6 * (part is not parts[-1]))
        heard = [(text if clear[0] < t < clear[1] else "??", t + shift) for text, t in words if start <= t < end]
        chunks.append(Chunk(start, end, [Piece(" " + text, t, t + 0.15, 1) for text, t in heard]))
    assert join(rng.sample(chunks, len(chunks))).text == " ".join(text for text, _ in words)


def test_subtitles_break_at_pauses_and_keep_text_as_text():
    words = [Word("a", 0.5, 1, 1), Word("<b>&", 1.1, 1.5, 1), Word("late", 3661.007, 3662, 1)]
    assert subtitles.vtt(words) == (
        "WEBVTT\n\n00:00:00.500 --> 00:00:01.900\na &lt;b&gt;&amp;\n\n01:01:01.007 --> 01:01:02.400\nlate\n\n"
    )
    assert "<b>" not in subtitles.srt(words)
    assert subtitles.srt(words[2:]) == "1\n01:01:01,007 --> 01:01:02,400\nlate\n\n"


def test_the_analysis_counts_kinds_of_errors_and_its_interval_is_binomial_for_single_words():
    pairs = [("a b c", "a x c d"), ("a b", "a"), ("a", "a"), ("", "x")]
    found = analyze([{"id": str(n), "reference": r, "hypothesis": h} for n, (r, h) in enumerate(pairs)], worst=2)
    assert [found[kind] for kind in ("substitutions", "insertions", "deletions", "words")] == [1, 2, 1, 6]
    assert jiwer.wer(*map(list, zip(*pairs, strict=True))) == 4 / 6
    assert [(row["id"], row["errors"]) for row in found["worst"]] == [("0", 2), ("3", 1)]
    single = [{"id": str(n), "reference": "a", "hypothesis": "ab"[n < 80]} for n in range(400)]
    assert analyze(single, 0)["wer_interval"] == pytest.approx([0.2 - 1.96 * 0.02, 0.2 + 1.96 * 0.02], abs=0.005)
