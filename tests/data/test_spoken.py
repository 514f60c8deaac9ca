import random
import re

import pytest

from tests.helpers import CORPORA, needs_recordings, tone
from voxtrain.data.errors import UserError
from voxtrain.data.sources import open_corpus
from voxtrain.data.spoken import LONGEST_SENTENCE, sentences, spell_out
from voxtrain.data.symbols import Alphabet, TextConfig, read, read_sentences

PHONEMES, CHARACTERS = TextConfig(), TextConfig("characters")


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("$25", "twenty-five dollars"),
        ("$1, £0.01 or 2.50€", "one dollar, one penny or two euros and fifty cents"),
        (
            "$1,200 and $3.5 million and $2bn",
            "one thousand two hundred dollars and three point five million dollars and two billion dollars",
        ),
        ("In 1984, 2005 and the 1990s.", "In nineteen eighty-four, two thousand and five and the nineteen nineties."),
        ("the 21st of 007", "the twenty-first of zero zero seven"),
        ("-3.5°C, 1 km and 50%", "minus three point five degrees Celsius, one kilometer and fifty percent"),
        ("at 10:30, 9:05 pm or 7:00", "at ten thirty, nine oh five PM or seven o'clock"),
        ("pages 10-12, 3/4 and 1½", "pages ten to twelve, three quarters and one and one half"),
        ("Call 555-0199", "Call five five five, zero one nine nine"),
        ("on 2020-03-01 or Jan. 2", "on March first, twenty twenty or January second"),
        ("Dr. Lee & Mrs. Poe vs. Mr Fox, etc.", "doctor Lee and missus Poe versus mister Fox, et cetera."),
        ("He lives on Elm St. near St. Paul's, No. 4", "He lives on Elm street near saint Paul's, number four"),
        (
            "US$25, $2.5 Billion or $5-10",
            "US twenty-five dollars, two point five Billion dollars or five to ten dollars",
        ),
        ("10:00-11:00, –5 or 100-1000", "ten o'clock to eleven o'clock, minus five or one hundred to one thousand"),
        ("the 1,000th of 20 000 is 2 1/2", "the one thousandth of twenty thousand is two and one half"),
        ("Henry VIII, World War II, Malcolm X", "Henry the eighth, World War two, Malcolm X"),
        ("The U.S. is 10²", "The U.S is ten squared"),
        ("No. I said no.", "No. I said no."),
        ("version 1.2.3 of B12", "version one point two point three of B twelve"),
    ],
)
def test_english_is_spelt_out_as_it_is_spoken(written, spoken):
    assert spell_out(written, "en-us", for_espeak=True) == spoken


def test_no_digit_survives_and_spelling_out_twice_changes_nothing():
    rng = random.Random(0)
    for _ in range(1500):
        text = "".join(
            rng.choices([*"0123456789" * 2, *"$€.,:-/% ½", "th", "km", "s", " pm", "9" * 20], k=rng.randint(1, 9))
        )
        spoken = spell_out(text, "en", for_espeak=True)
        assert not re.search(r"\d", spoken), text
        assert spell_out(spoken, "en", for_espeak=True) == spoken, text


def test_other_languages_say_the_amount_before_the_currency():
    german = TextConfig(language="de")
    assert read("$25", german) == read("25 $", german)
    assert "".join(read("25", TextConfig("characters", "de")).symbols) == "<s>fünfundzwanzig</s>"
    assert "(" not in "".join(read("the Team", german).symbols)
    with pytest.raises(UserError, match=r"no --text\.language 'klingon'.* ru,"):
        read("x", TextConfig(language="klingon"))


def test_phonemes_keep_stress_and_pauses_and_capitals_are_not_spelt():
    assert read('"Cat, dog?!"', PHONEMES).symbols == ("<s>", "k", "ˈæ", "t", ",", "d", "ˈɑː", "ɡ", "?", "</s>")
    assert read("LET US SEE IT", PHONEMES) == read("let us see it", PHONEMES)


@pytest.mark.parametrize("config", [PHONEMES, CHARACTERS])
def test_every_symbol_is_heard_or_reported(config):
    alphabet = Alphabet([], config).extended(["The quick brown fox jumps over a lazy dog."])
    plain = alphabet.encode(read("a dog a fox", config))
    for symbol in "|_^~`*#<>\\/§♥😀\ue000\x00你я":
        tokens, lost = alphabet.encode(read(f"a dog {symbol} a fox", config))
        assert lost or len(tokens) > len(plain[0]), symbol


def test_a_script_that_espeak_only_names_is_reported():
    assert read("say 你好", PHONEMES).lost == {"你", "好"}
    assert not read("你好", TextConfig(language="cmn")).lost


def test_an_alphabet_grows_without_renumbering_and_splits_unknown_compounds():
    small = Alphabet([], PHONEMES).extended(["top show"])
    tokens, lost = small.encode(read("chop", PHONEMES))
    assert (small.decode(tokens), lost) == (["<s>", "t", "ʃ", "ˈɑː", "p", "</s>"], set())
    assert small.extended(["chop"]).symbols == [*small.symbols, "tʃ"]


def test_long_text_is_split_into_sentences_and_loses_no_word():
    assert sentences('J. K. Lee left. "Why?" he asked. So it goes') == [
        "J. K. Lee left.",
        '"Why?" he asked.',
        "So it goes",
    ]
    assert len(read_sentences("Dr. Lee paid $2.50. Then he left.\n\nThe end", PHONEMES)) == 3
    rng = random.Random(0)
    text = " ".join(rng.choices(["word", "Other", "pause,", "end."], [200, 50, 2, 1], k=3000))
    assert " ".join(sentences(text)) == text and max(map(len, sentences(text))) <= LONGEST_SENTENCE


@pytest.mark.parametrize(
    ("lines", "speakers"),
    [
        (['a|"Stop, he said', "b|NA", 'c|"Go" on', "d|x"], [None] * 4),
        (
            ["My voice", "id|text", 'a|"Stop, he said|', "", "b.wav|n/a|NA", 'wavs/c.flac|1|"Go" on', "||", "d|2|x"],
            [None] * 4,
        ),
        (['a|ann|"Stop, he said', "b|ann|NA", 'c|bob|"Go" on', "d|bob|x"], ["ann", "ann", "bob", "bob"]),
        (['a|"Stop, he said|y', "b|NA|y", 'c|"Go" on|z', "d|x|z"], ["y", "y", "z", "z"]),
    ],
    ids=["two columns", "three columns, untidy", "speakers second", "speakers third"],
)
def test_ljspeech_folders_keep_quotes_as_text(tmp_path, lines, speakers):
    paths = [tone(tmp_path / "wavs" / name) for name in ("a.wav", "b.wav", "c.flac", "d.WAV")]
    (tmp_path / "metadata.csv").write_text("\r\n".join([*lines, "gone|bob|y"]), encoding="utf-8-sig")
    *rows, gone = open_corpus(str(tmp_path)).labels()
    assert [(row.audio, row.text, row.speaker) for row in rows] == list(
        zip(paths, ['"Stop, he said', "NA", '"Go" on', "x"], speakers, strict=True)
    )
    assert gone.problem.startswith("too many cells" if lines[0].count("|") == 1 else "no such file")


@needs_recordings
def test_a_real_ljspeech_folder_has_its_stated_count():
    assert sum(not row.problem for row in open_corpus(str(CORPORA / "kathleen/train")).labels()) == 1068
