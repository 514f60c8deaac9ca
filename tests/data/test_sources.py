import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import CORPORA, needs_recordings, tone, tones, write_jsonl, write_parquet
from voxtrain.data.corpus import Lane
from voxtrain.data.errors import UserError
from voxtrain.data.sources import open_corpus


def rows(name, **options):
    return list(open_corpus(str(name), **options).labels())


@pytest.mark.parametrize("seed", range(10))
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, seed):
    rng = random.Random(seed)
    texts = ["NA", "null", "2020-01-01", '"quoted', "a\u2028b", "007"]
    lines = []
    for n, text in enumerate(texts):
        record = {"audio_filepath": f"é {n}.wav", "text": text, "speaker": "007"}
        record = {rng.choice([key, key.upper(), key.title()]): value for key, value in rng.sample([*record.items()], 3)}
        lines += [json.dumps(record, ensure_ascii=rng.random() < 0.5), *rng.choice([[], [""], ["  "]])]
    path = tmp_path / rng.choice(["m.jsonl", "m.JSON"])
    path.write_bytes(rng.choice(["\n", "\r\n", "\r"]).join(lines).encode(rng.choice(["utf-8", "utf-8-sig"])))
    expected = [(str(tmp_path / f"é {n}.wav"), text, "007") for n, text in enumerate(texts)]
    assert [(row.audio, row.text, row.speaker) for row in rows(path)] == expected


def test_numbers_in_a_manifest_stay_as_written_and_bad_lines_are_kept_as_problems(tmp_path):
    path = tmp_path / "m.jsonl"
    path.write_text(
        '{"audio_filepath": "a.wav", "text": 1.50, "speaker": 7.10, "duration": 3}\n'
        '{"audio_filepath": "a.wav", "offset": 1, "duration": 2.5}\n'
        '{"audio_filepath": "a.w\n[1]\n{"sound": "a.wav"}\n{"audio_filepath": "a.wav", "offset": "soon"}\n'
    )
    whole, segment, *bad = rows(path)
    assert (whole.text, whole.speaker, whole.duration) == ("1.50", "7.10", None)
    assert (segment.start, segment.duration) == (1, 2.5)
    assert [row.where for row in bad if row.problem] == [f"m.jsonl:{n}" for n in (3, 4, 5, 6)]
    assert "It has: sound" in bad[2].problem


def test_a_librispeech_tree_reports_what_is_unmatched(tmp_path):
    for name in "19-198-0000.flac", "19-198-0002.WAV":
        tone(tmp_path / "19/198" / name)
    (tmp_path / "19/198/._19-198-0000.flac").write_bytes(b"resource fork")
    (tmp_path / "19/198/19-198.trans.txt").write_text("19-198-0000 IT'S HERE\r\n\r\n19-198-0001\tGONE\r\n")
    found = [(row.id, row.text, row.speaker, bool(row.problem)) for row in rows(tmp_path)]
    assert found == [
        ("19-198-0000", "IT'S HERE", "19", False),
        ("19-198-0001", "GONE", "19", True),
        ("19-198-0002", None, "19", False),
    ]


def test_a_parquet_folder_keeps_its_test_split_out_of_training(tmp_path):
    clips = tones(tmp_path / "clips", 5)
    write_parquet(tmp_path / "set [1]/data/train-00000.parquet", clips[:3])
    write_parquet(tmp_path / "set [1]/data/test-00000.parquet", clips[3:])
    write_parquet(tmp_path / "set [1]/data/validated-00000-of-00001.parquet", clips)
    folder = tmp_path / "set [1]"
    assert [row.text for row in rows(folder)] == ["clip 0", "clip 1", "clip 2"]
    assert [row.text for row in rows(folder, held_out=True)] == ["clip 3", "clip 4"]
    assert len(rows(f"{folder}:test")) == 2
    with pytest.raises(UserError, match="has the splits test, train, validated"):
        rows(f"{folder}:dev")


def test_a_parquet_row_is_named_by_its_file(tmp_path):
    write_parquet(tmp_path / "set/a.parquet", tones(tmp_path / "clips", 3), 2)
    (block,) = open_corpus(str(tmp_path / "set")).blocks(Lane(), np.random.default_rng(0))
    assert {row.text: row.where for row in block()}["clip 2"] == "a.parquet, group 1, row 0"


def test_unusual_columns_are_listed_and_can_be_named(tmp_path):
    pq.write_table(pa.table({"Sound": ["a.wav"], "words": ["hi"]}), tmp_path / "a.parquet")
    with pytest.raises(UserError, match=r"It has: Sound, words.*--audio_column"):
        rows(tmp_path / "a.parquet")
    assert rows(tmp_path / "a.parquet", columns={"audio": "sound", "text": "words"})[0].text == "hi"


def test_the_fingerprint_follows_the_rows_and_not_the_folder(tmp_path):
    def fingerprint(folder, text, audio="a.wav"):
        (tmp_path / folder).mkdir()
        path = write_jsonl(tmp_path / folder / "m.jsonl", [{"id": "a", "audio_filepath": audio, "text": text}])
        return open_corpus(path).survey.fingerprint

    assert (
        fingerprint("a", "yes")
        == fingerprint("b", "yes")
        != fingerprint("c", "no")
        != fingerprint("d", "no", "noisy/a.wav")
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.jsonl", b"", "has no rows"),
        ("m.jsonl", '{"text": "é"}'.encode("utf-16"), "not UTF-8"),
        ("m.jsonl", b"x" * 1_000_001, "characters long"),
        ("m.parquet", b"PAR1", "as Parquet"),
        ("m.xlsx", b"", "Cannot tell"),
        ("m.jsonl", None, "does not exist"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_is_refused_with_the_cause(tmp_path, name, content, message):
    if content is not None:
        Path(tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        rows(tmp_path / name)


@needs_recordings
@pytest.mark.parametrize(
    ("name", "clips", "speakers"), [("an4/train.jsonl", 848, 66), ("librispeech/train-clean-5", 1519, 28)]
)
def test_real_corpora_have_their_published_counts(name, clips, speakers):
    survey = open_corpus(str(CORPORA / name)).survey
    assert (survey.rows, len(survey.speakers)) == (clips, speakers)
