import json
import shutil
import sys
from pathlib import Path

import datasets
import pytest

from tests.helpers import command, read_jsonl, run, tone, write_jsonl
from voxtrain.data.errors import UserError
from voxtrain.data.sources import open_corpus


@pytest.fixture
def manifest(tmp_path):
    rows = [
        {
            "audio_filepath": tone(tmp_path / f"{n}.flac", 1 + n, 8000 * (1 + n % 2)),
            "text": "Ab é",
            "speaker": f"s{n % 3}",
        }
        for n in range(24)
    ]
    cut = Path(tone(tmp_path / "cut.flac", 5))
    cut.write_bytes(cut.read_bytes()[:9000])
    return write_jsonl(tmp_path / "m.jsonl", [*rows, {"audio_filepath": "cut.flac", "speaker": "lost"}])


def test_inspect_counts_what_is_usable_and_finds_a_renamed_copy_in_the_evaluation_set(manifest, tmp_path):
    shutil.copy(tmp_path / "3.flac", tmp_path / "copy.flac")
    rows = [
        {"audio_filepath": "copy.flac", "speaker": "new"},
        {"audio_filepath": tone(tmp_path / "b.wav"), "speaker": "s1"},
    ]
    dev = write_jsonl(tmp_path / "dev.jsonl", rows)
    found = json.loads(command("inspect", manifest, "--eval_data", dev, "--json"))
    assert [found[key] for key in ("utterances", "seconds", "speakers", "skipped")] == [24, 300, 3, 1]
    assert found["sample_rates"] == {"8000": 12, "16000": 12} and found["alphabet"] == dict.fromkeys("Ab é", 24)
    assert found["unusable"][0]["where"] == "m.jsonl:25" and found["lengths"]["longest"] == 24
    assert found["shared"] == {dev: {"clips": ["copy.flac"], "speakers": ["s1"]}}
    assert "0.08 hours" in command("inspect", manifest)


def test_plain_datasets_opens_a_pack_and_finds_the_files_shuffled_and_unchanged(manifest, tmp_path):
    result = json.loads(command("pack", manifest, tmp_path / "out", "--shard_mb", 0.3, "--json"))
    assert (result["utterances"], result["skipped"]) == (24, 1) and result["shards"] > 2
    dataset = datasets.load_dataset(str(tmp_path / "out"), split="train")
    assert isinstance(dataset.features["audio"], datasets.Audio)
    rows, listed = dataset.with_format("arrow")[:].to_pylist(), [row["audio_filepath"] for row in read_jsonl(manifest)]
    assert all(row["audio"]["bytes"] == Path(row["id"]).read_bytes() for row in rows)
    assert sorted(ids := [row["id"] for row in rows]) == sorted(listed[:24]) and ids != listed[:24]

    with pytest.raises(SystemExit, match="exists"):
        command("pack", manifest, tmp_path / "out")
    min((tmp_path / "out").iterdir()).unlink()
    with pytest.raises(UserError, match="has only"):
        open_corpus(str(tmp_path / "out"))


def test_a_killed_pack_leaves_nothing_that_opens(manifest, tmp_path):
    code = (
        "import os, sys, pyarrow.parquet as pq, voxtrain.cli; close = pq.ParquetWriter.close;"
        "pq.ParquetWriter.close = lambda self: (close(self), os.kill(os.getpid(), 9)); voxtrain.cli.main(sys.argv[1:])"
    )
    run([sys.executable, "-c", code, "pack", manifest, tmp_path / "packs/out", "--shard_mb", 0.3], ok=False)
    assert len(list(tmp_path.rglob("*.parquet"))) == 1
    for name in "packs/out", "packs":
        with pytest.raises(UserError):
            open_corpus(str(tmp_path / name))
    command("pack", manifest, tmp_path / "packs/out")
    assert [path.name for path in (tmp_path / "packs").iterdir()] == ["out"]
