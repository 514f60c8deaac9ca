import shutil

import pytest

from tests.helpers import (
    assert_same_weights,
    kill_at_step,
    launch,
    launch_command,
    read_jsonl,
    write_jsonl,
    write_parquet,
)

QUICK = ["--batch_seconds", 8, "--report_to", "none", "--logging_steps", 1]


def losses(output):
    return [
        (row["step"], row["train/loss"], row["train/loss_smoothed"]) for row in read_jsonl(output / "metrics.jsonl")
    ]


@pytest.mark.parametrize("processes", [1, 2])
def test_a_killed_run_resumes_to_the_same_bits(speech, tmp_path, processes):
    flags = [*QUICK, "--max_steps", 70, "--save_steps", 13, "--shuffle_window", 9]
    if processes == 1:
        flags += ["--train_data", speech / "train.jsonl", "--audio_cache_gb", 1, "--gradient_accumulation_steps", 2]
    else:
        shards = write_parquet(tmp_path / "a.parquet", read_jsonl(speech / "train.jsonl"), 7)
        flags += ["--train_data", shards, "--dataloader_num_workers", 2]
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    launch("train_asr.py", *flags, "--output_dir", calm, processes=processes)
    kill_at_step(launch_command("train_asr.py", *flags, "--output_dir", killed, processes=processes), killed, 43)
    assert read_jsonl(calm / "metrics.jsonl")[38]["train/epoch"] > 3
    assert not (killed / "checkpoint-70").exists()

    assert "Resuming from" in launch("train_asr.py", *flags, "--output_dir", killed, processes=processes).stdout
    assert_same_weights(calm / "checkpoint-70", killed / "checkpoint-70")
    assert_same_weights(calm / "model", killed / "model")
    assert losses(calm) == losses(killed)
    assert sorted(path.name for path in killed.glob("checkpoint-*")) == [f"checkpoint-{n}" for n in (52, 65, 70)]


@pytest.fixture(scope="module")
def finished(speech, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    launch("train_asr.py", *QUICK, "--train_data", speech / "train.jsonl", "--max_steps", 4, "--output_dir", output)
    return output


def test_a_longer_run_goes_on_from_its_config_and_says_what_changed(finished, tmp_path):
    output = shutil.copytree(finished, tmp_path / "moved")
    flags = ["--max_steps", 6, "--batch_seconds", 5, "--output_dir", output, "--config", output / "config.yaml"]
    said = launch("train_asr.py", *flags).stdout
    assert "--batch_seconds changed from 8.0 to 5.0" in said and "stretched" in said and "read again" in said
    assert [step for step, *_ in losses(output)] == [1, 2, 3, 4, 5, 6]


def test_another_model_alphabet_or_data_is_refused_by_name(finished, speech, tmp_path):
    other = write_jsonl(tmp_path / "m.jsonl", [row | {"text": "ñ"} for row in read_jsonl(speech / "train.jsonl")])
    before = {path: path.read_bytes() for path in finished.rglob("*") if path.is_file()}
    said = launch("train_asr.py", "--train_data", other, "--model", "5x5", "--output_dir", finished, ok=False).stderr
    assert all(name in said for name in ("--model", "alphabet", "--train_data"))
    assert before == {path: path.read_bytes() for path in finished.rglob("*") if path.is_file()}
