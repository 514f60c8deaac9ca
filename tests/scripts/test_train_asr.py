import json
import shutil
import sys

import pytest
import soundfile
import soxr

import voxtrain
from tests.helpers import CORPORA, cli, launch, needs_recordings, read_jsonl, run, tone, wandb_history, write_jsonl
from tests.hub import serve


@pytest.fixture(scope="module")
def trained(speech, tmp_path_factory):
    """A run that learns 60 clips by heart, from a manifest with three bad rows."""
    folder, rows = tmp_path_factory.mktemp("asr"), read_jsonl(speech / "train.jsonl")
    bad = [
        {"audio_filepath": "gone.wav", "text": "a"},
        {"audio_filepath": tone(folder / "short.wav"), "text": "far too many words for so short a clip"},
        {"audio_filepath": tone(folder / "long.wav", 121), "text": "a"},
    ]
    data = ["--train_data", write_jsonl(folder / "m.jsonl", rows + bad), "--eval_data", f"own={speech / 'train.jsonl'}"]
    flags = ["--max_steps", 400, "--batch_seconds", 12, "--eval_steps", 200, "--output_dir", folder / "run"]
    # With no mode and no key, W&B must go offline by itself. Its address is a closed local port, in case it does not.
    env = {
        "WANDB_MODE": "online",
        "WANDB_API_KEY": "",
        "NETRC": str(folder / "none"),
        "WANDB_BASE_URL": "http://127.0.0.1:9",
    }
    launch(
        "train_asr.py",
        *data,
        *flags,
        "--speeds",
        1,
        "--masks.bands",
        0,
        "--masks.spans",
        0,
        "--cpu_threads",
        1,
        env=env,
    )
    return folder / "run"


def test_the_model_hears_the_words_at_any_rate(trained, speech, tmp_path):
    row = read_jsonl(speech / "train.jsonl")[0]
    samples = soxr.resample(soundfile.read(row["audio_filepath"])[0], 16_000, 44_100)
    soundfile.write(tmp_path / "stereo.wav", samples[:, None].repeat(2, 1), 44_100, "FLOAT")
    heard = voxtrain.load(trained / "model").transcribe([row["audio_filepath"], tmp_path / "stereo.wav"])
    assert heard == [row["text"]] * 2


def test_unusable_rows_are_listed_with_their_reasons(trained):
    reasons = {row["where"]: row["reason"].partition(":")[0] for row in read_jsonl(trained / "skipped.jsonl")}
    assert reasons == {
        "m.jsonl:61": "no such file",
        "m.jsonl:62": "too many tokens for its frames",
        "m.jsonl:63": "too long",
    }
    assert read_jsonl(trained / "metrics.jsonl")[-1]["data/unusable_rows"] == 3


def test_the_offline_wandb_run_holds_the_metrics_and_the_table_but_no_recording(trained):
    (history, files), logged = wandb_history(trained), read_jsonl(trained / "metrics.jsonl")
    assert [{key: row[key] for key in ours} for row, ours in zip(history, logged, strict=True)] == logged
    assert logged[-1].keys() >= {
        *(f"train/{name}" for name in ("loss", "loss_smoothed", "learning_rate", "grad_norm")),
        *(
            f"speed/{name}"
            for name in ("step_seconds", "audio_seconds_per_second", "data_wait_share", "peak_memory_gb")
        ),
        *("eval/own/wer", "eval/own/cer"),
    }
    table = json.loads((files / history[-1]["eval/own/samples.path"]).read_text())
    assert table["columns"] == ["id", "reference", "hypothesis"] and len(table["data"]) == 16
    assert any(said == heard for _, said, heard in table["data"])
    assert not list(trained.rglob("*.wav"))
    assert {path.name for path in (trained / "plots").iterdir()} >= {"train.png", "eval.png", "speed.png"}


def test_recordings_are_attached_on_request(speech, tmp_path):
    data = ["--train_data", speech / "train.jsonl", "--eval_data", speech / "dev.jsonl"]
    launch("train_asr.py", *data, "--max_steps", 1, "--log_audio", "--output_dir", tmp_path)
    history, files = wandb_history(tmp_path)
    assert json.loads((files / history[-1]["eval/dev/samples.path"]).read_text())["columns"][-1] == "recording"


def test_transcribe_carries_on_past_a_bad_file_and_ends_non_zero(trained, speech):
    row = read_jsonl(speech / "train.jsonl")[0]
    done = cli("transcribe", trained / "model", "gone.wav", row["audio_filepath"], "--json", ok=False)
    assert [(each["path"], each["text"]) for each in json.loads(done.stdout)] == [(row["audio_filepath"], row["text"])]
    assert "gone.wav" in done.stderr and "Traceback" not in done.stderr


def test_a_model_opens_by_its_hub_id(trained, speech, tmp_path):
    shutil.copytree(trained / "model", tmp_path / "me/asr")
    row = read_jsonl(speech / "train.jsonl")[0]
    with serve(tmp_path) as env:
        assert cli("transcribe", "me/asr", row["audio_filepath"], env=env).stdout == row["text"] + "\n"


def test_inference_imports_no_training_library(trained, speech):
    code = (
        "import sys, voxtrain; voxtrain.load(sys.argv[1]).transcribe(sys.argv[2:]);"
        "print(sorted({'accelerate', 'wandb', 'evaluate'} & set(sys.modules)))"
    )
    clip = read_jsonl(speech / "dev.jsonl")[0]["audio_filepath"]
    assert run([sys.executable, "-c", code, trained / "model", clip]).stdout == "[]\n"


def test_a_mostly_broken_corpus_stops_the_run_with_the_reasons(speech, tmp_path):
    rows = read_jsonl(speech / "train.jsonl")
    manifest = write_jsonl(tmp_path / "m.jsonl", rows[:50] + [row | {"text": ""} for row in rows[50:]])
    done = run([sys.executable, "train_asr.py", "--train_data", manifest, "--output_dir", tmp_path / "run"], ok=False)
    assert "10 of 60 rows" in done.stderr and "no transcript" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_the_demo_learns_unseen_voices(tmp_path):
    said = launch("train_asr.py", "--output_dir", tmp_path).stdout
    assert "synthetic" in said and "voxtrain transcribe" in said
    assert read_jsonl(tmp_path / "metrics.jsonl")[-1]["eval/dev/wer"] < 0.2


@pytest.mark.slow
@needs_recordings
def test_the_small_recipe_learns_an4(tmp_path):
    data = ["--train_data", CORPORA / "an4/train.jsonl"]
    launch("train_asr.py", "--config", "recipes/asr_small.yaml", *data, "--output_dir", tmp_path)
    assert json.loads(cli("evaluate", tmp_path / "model", CORPORA / "an4/dev.jsonl", "--json").stdout)["wer"] <= 0.12
