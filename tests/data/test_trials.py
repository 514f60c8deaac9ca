import random
from itertools import combinations

import pytest

from tests.helpers import CORPORA, needs_recordings
from voxtrain.data import trials as trials_module
from voxtrain.data.errors import UserError
from voxtrain.data.trials import locate, make_trials, read_trials


@pytest.mark.parametrize("seed", range(40))
def test_every_form_of_a_list_gives_the_same_trials(tmp_path, seed):
    rng = random.Random(seed)
    truth = [(rng.random() < 0.5, f"a/{rng.randrange(9)}.wav", f"b/{rng.randrange(9)}.wav") for _ in range(12)]
    yes, no = rng.choice([("1", "0"), ("target", "nontarget"), ("Target", "NonTarget")])
    first, separator = rng.random() < 0.5, rng.choice([" ", "  ", "\t", ",", ", ", ";"])
    rows = [[yes if same else no, a, b] if first else [a, b, yes if same else no] for same, a, b in truth]
    lines = rng.choice([[], ["My trials", ""], [separator.join(["label", "enrol", "test"])]])
    lines += [separator.join(row) for row in rows] + rng.choice([[], ["", separator * 2]])
    (tmp_path / "t").write_bytes(rng.choice(["\n", "\r\n"]).join(lines).encode(rng.choice(["utf-8", "utf-8-sig"])))
    names, trials = read_trials(tmp_path / "t")
    assert [(same, names[a], names[b]) for same, (a, b) in zip(trials.same, trials.pairs, strict=True)] == truth


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 a b\n2 a c\n", "t:2"),
        ("1 a.wav\n1 a b\n", "t:1"),
        ("a b targt\na c target\n", "t:1"),
        ("1 0 1\n", "first and the last"),
        ("\n", "no trials"),
    ],
)
def test_an_unclear_list_is_refused(tmp_path, text, message):
    (tmp_path / "t").write_text(text)
    with pytest.raises(UserError, match=message):
        read_trials(tmp_path / "t")


def test_names_find_their_clips_or_fail_by_name():
    clips = [
        ("utt1", "/c/s1/v/1.m4a"),
        ("utt2", "/c/s2/v/1.m4a"),
        *((f"m{n}", f"/c/far_{n:02}.wav") for n in range(16)),
    ]
    names = ["utt2", "s1/v/1.wav", "/c/s2/v/1.m4a", "./s2\\v\\1", "far_{}.wav"]
    assert locate(names, clips, "/c", "C") == [[1], [0], [1], [1], list(range(2, 18))]
    with pytest.raises(UserError, match=r"'s3/v/1\.wav', which is missing"):
        locate(["s3/v/1.wav"], clips, "/c", "C")
    with pytest.raises(UserError, match="fits 2 clips"):
        locate(["v/1.wav"], clips, "/c", "C")


@pytest.mark.parametrize("seed", range(20))
def test_made_trials_are_all_pairs_but_those_within_a_session(seed):
    rng = random.Random(seed)
    speakers, sessions = rng.choices("abcd", k=15), rng.choices(rng.choice(["x", "xyz"]), k=15)
    trials, across = make_trials(speakers, sessions)
    own = [[session for who, session in zip(speakers, sessions, strict=True) if who == name] for name in "abcd"]
    assert across == (2 * sum(len(set(each)) > 1 for each in own) >= sum(len(each) > 1 for each in own))
    expected = [
        (a, b, speakers[a] == speakers[b])
        for a, b in combinations(range(15), 2)
        if not (across and (speakers[a], sessions[a]) == (speakers[b], sessions[b]))
    ]
    assert (
        sorted((*sorted(pair), same) for pair, same in zip(trials.pairs.tolist(), trials.same, strict=True)) == expected
    )


def test_one_speaker_with_two_sessions_does_not_supply_all_the_targets():
    trials, across = make_trials([str(n // 10) for n in range(200)], ["other", *["one"] * 199])
    assert (trials.same.sum(), across) == (900, False)


def test_a_large_set_gives_a_bounded_sample_without_repeats(monkeypatch):
    monkeypatch.setattr(trials_module, "MOST_MADE", 1000)
    speakers = [str(n % 50) for n in range(20_000)]
    trials, _ = make_trials(speakers, [None] * len(speakers))
    assert len({frozenset(pair) for pair in trials.pairs.tolist()}) == 2000 == 2 * trials.same.sum()
    assert ((trials.pairs[:, 0] % 50 == trials.pairs[:, 1] % 50) == trials.same).all()


@needs_recordings
def test_a_real_list_has_its_stated_counts():
    _, trials = read_trials(CORPORA / "librispeech/dev-trials.txt")
    assert (len(trials.pairs), trials.same.sum()) == (13_740, 2_290)
