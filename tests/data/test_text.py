import random

import pytest

from voxtrain.data.text import Vocabulary, normalize


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('  "Hello,   World!" ', "hello world"),
        ("It’s 'quoted' well-known", "it's quoted well known"),
        ("Cafe\u0301 ÜBER 42%", "café über 42%"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("สวัสดี", "สวัสดี"),
        ("你好，世界。", "你好世界"),
        ("Ինչպե՞ս", "ինչպես"),
        ("צה״ל ג׳ירפה", "צה״ל ג׳ירפה"),
        ("‘O‘zbek’, don‘t", "o‘zbek don‘t".replace("‘", "'")),
        ("Col·legi · nou", "col·legi nou"),
    ],
)
def test_the_basic_normalizer_keeps_every_letter_and_mark(text, expected):
    assert normalize(text, "basic") == expected


@pytest.mark.parametrize("pieces", [0, 60])
def test_random_text_survives_the_vocabulary(pieces):
    rng = random.Random(0)
    texts = [normalize("".join(rng.choices("ab <>unkÉि'’.\t😀", k=12)), "basic") for _ in range(300)] + [
        "<unk> <blank>"
    ]
    vocabulary = Vocabulary.of_pieces(texts, pieces) if pieces else Vocabulary.of_characters(texts)
    assert not pieces or Vocabulary.of_pieces(texts[::-1], pieces).tokens == vocabulary.tokens
    for text in texts:
        assert normalize(text, "basic") == text
        assert "".join(vocabulary.spellings[token] for token in vocabulary.encode(text)).strip() == text


def test_an_unknown_character_is_not_the_blank():
    assert Vocabulary.of_characters(["ab"]).encode("axb") == [2, 1, 3]
