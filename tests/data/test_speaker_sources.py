import csv
import os
import random

import pytest

from tests.helpers import CORPORA, needs_recordings, tone
from voxtrain.data.errors import UserError
from voxtrain.data.sources import open_corpus


def rows(name):
    return list(open_corpus(str(name)).labels())


@pytest.mark.parametrize("seed", range(60))
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, seed):
    rng = random.Random(seed)
    truth = [("a, b.wav", "007"), ("c;d.WAV", "NA"), ("é.flac", "1.10"), ("f.wav", "null")]
    step, separator = rng.choice([1, -1]), rng.choice(",;\t|")
    header = rng.choice([["path", "speaker"], ["Path", "Speaker ID"], ["FILE", "SPK"], None])
    table = rng.choice([[], [["My recordings"], []], [["Voices, 2026", ""]]] if header else [[]])
    for row in [header, *truth] if header else truth:
        table += [row[::step], *rng.choice([[], [[]], [["", ""]]])]
    with (tmp_path / "t.CSV").open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig"])) as file:
        csv.writer(file, delimiter=separator, quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])).writerows(table)
    assert [(row.id, row.speaker) for row in rows(tmp_path / "t.CSV")] == truth


def test_a_transcript_that_may_be_cut_short_or_shifted_is_not_used(tmp_path):
    (tmp_path / "t.csv").write_text('path,text,speaker\na.wav,hello, world,\nb.wav,"one\ntwo",x\nc.wav,"a, b",\n')
    assert [(row.id, row.text) for row in rows(tmp_path / "t.csv") if row.id.endswith(".wav") and not row.problem] == [
        ("c.wav", "a, b")
    ]


def test_a_stray_quote_does_not_merge_rows(tmp_path):
    (tmp_path / "t.tsv").write_text('path\tsentence\tspeaker\na.wav\t"Stop\t1\nb.wav\t"No," he said\t2\nc.wav\t\t3\n')
    assert [(row.text, row.speaker) for row in rows(tmp_path / "t.tsv")] == [
        ('"Stop', "1"),
        ('"No," he said', "2"),
        ("", "3"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip,who\na.wav,1\n", "It has: clip, who"),
        ("a.wav,hello there\n", "no header"),
        ("x,y\n1,2\n", "no audio file"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        rows(tmp_path / "t.csv")


@pytest.mark.parametrize("above", ["", "dev/wav/"])
def test_a_tree_gives_speakers_and_sessions(tmp_path, above):
    for name in "id1/v1/1.wav", "id1/v2/1.wav", "007/1.flac":
        tone(tmp_path / (above + name))
    assert [(row.speaker, row.session) for row in rows(tmp_path)] == [("007", None), ("id1", "v1"), ("id1", "v2")]


def test_a_kaldi_folder_with_segments_and_paths_from_the_recipe_root(tmp_path):
    path, folder = tone(tmp_path / "audio/long one.wav", 2), tmp_path / "data/train"
    folder.mkdir(parents=True)
    (folder / "wav.scp").write_text(f"rec audio/long one.wav\r\n\r\nevil touch {tmp_path / 'ran'} |\r\n")
    (folder / "segments").write_text("u1 rec 0.5 1.5\nu2\trec\t1.5\t-1\nu3 evil 0 1\nu4 absent 0 1\n")
    (folder / "utt2spk").write_text("u1 007\nu2 008\nu5 009\n")
    (folder / "text").write_text("u1 HELLO  THERE\n")
    first, second, *bad = rows(folder)
    assert (os.path.normpath(first.audio), first.speaker, first.text, first.session) == (
        path,
        "007",
        "HELLO  THERE",
        "rec",
    )
    assert (first.start, first.duration, second.start, second.duration, second.text) == (0.5, 1, 1.5, None, None)
    assert [row.problem.split()[1] for row in bad] == ["shell", "segment:", "audio:"]
    assert not (tmp_path / "ran").exists()


@needs_recordings
@pytest.mark.parametrize(("name", "clips", "speakers"), [("speechocean", 1280, 128), ("one-clip-speakers", 223, 223)])
def test_real_corpora_have_their_stated_counts(name, clips, speakers):
    survey = open_corpus(str(CORPORA / name)).survey
    assert (survey.rows, len(survey.speakers)) == (clips, speakers)
