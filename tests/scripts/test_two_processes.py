import json
from collections import Counter

import jiwer
import pytest

import voxtrain
from tests.helpers import assert_same_weights, cli, launch, read_jsonl, write_parquet

SPY = "tests/scripts/spy.py"
QUICK = ["--batch_seconds", 8, "--report_to", "none", "--dataloader_num_workers", 2]


def seen(output):
    return [batch for rank in (0, 1) for batch in json.loads((output / f"seen-{rank}.json").read_text())]


def assert_each_row_once_an_epoch(output, ids):
    for epoch in 0, 1:
        assert Counter(id for batch in seen(output) if batch["epoch"] == epoch for id in batch["ids"]) == Counter(ids)
    assert_same_weights(output / "weights-0.safetensors", output / "weights-1.safetensors")


@pytest.fixture(scope="module")
def manifest_run(speech, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    data = ["--train_data", speech / "train.jsonl", "--eval_data", speech / "dev.jsonl"]
    launch(SPY, "train_asr.py", *QUICK, *data, "--max_steps", 250, "--output_dir", output, processes=2)
    return output


def test_one_manifest_is_seen_once_an_epoch(manifest_run, speech):
    assert_each_row_once_an_epoch(manifest_run, [row["audio_filepath"] for row in read_jsonl(speech / "train.jsonl")])


@pytest.mark.parametrize("row_group_size", [None, 3])
def test_uneven_shards_are_seen_once_an_epoch(speech, tmp_path, row_group_size):
    rows = read_jsonl(speech / "train.jsonl")
    for name, some in ("a", rows[:1]), ("b", rows[1:14]), ("c", rows[14:]):
        write_parquet(tmp_path / "shards" / f"{name}.parquet", some, row_group_size)
    flags = ["--train_data", tmp_path / "shards", "--max_steps", 40, "--output_dir", tmp_path / "run"]
    launch(SPY, "train_asr.py", *QUICK, *flags, processes=2)
    assert_each_row_once_an_epoch(tmp_path / "run", [row["audio_filepath"] for row in rows])


def test_their_wer_equals_one_process_and_jiwer(manifest_run, speech):
    logged, rows = read_jsonl(manifest_run / "metrics.jsonl")[-1], read_jsonl(speech / "dev.jsonl")
    alone = json.loads(cli("evaluate", manifest_run / "model", speech / "dev.jsonl", "--json").stdout)
    said = [row["text"] for row in rows]
    heard = voxtrain.load(manifest_run / "model").transcribe([row["audio_filepath"] for row in rows])
    assert 0 < jiwer.cer(said, heard) < 0.8, "a model that says nothing would make any share of the rows agree"
    assert logged["eval/dev/wer"] == alone["wer"] == jiwer.wer(said, heard)
    assert logged["eval/dev/cer"] == alone["cer"] == jiwer.cer(said, heard)
    assert alone["utterances"] == 23


def test_a_non_finite_step_on_one_process_leaves_no_trace_and_a_streak_names_the_rows(speech, tmp_path):
    flags = ["--train_data", speech / "train.jsonl", "--output_dir", tmp_path, "--save_steps", 1, "--max_steps", 20]
    flags += ["--save_total_limit", 0, "--max_nonfinite_steps", 3]
    done = launch(SPY, "train_asr.py", *QUICK, *flags, processes=2, env={"SPY_POISON": "1:3,6,7,8"}, ok=False)
    assert_same_weights(tmp_path / "checkpoint-2", tmp_path / "checkpoint-3")
    with pytest.raises(AssertionError):
        assert_same_weights(tmp_path / "checkpoint-3", tmp_path / "checkpoint-4")
    assert "3 steps in a row" in done.stderr
    assert not (tmp_path / "checkpoint-8").exists()
    assert all(id in done.stderr for id in json.loads((tmp_path / "seen-1.json").read_text())[7]["ids"])
