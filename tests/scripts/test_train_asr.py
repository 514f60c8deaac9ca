import json
import shutil
import sys
from itertools import pairwise

import jiwer
import numpy as np
import pytest
import soundfile
import soxr
import torch

import voxtrain
from tests.helpers import (
    CORPORA,
    cli,
    command,
    in_process,
    launch,
    needs_recordings,
    read_jsonl,
    run,
    tone,
    wandb_history,
    write_jsonl,
)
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


@pytest.fixture(scope="module")
def long_recording(speech, tmp_path_factory):
    """Forty clips as one file: its path, their texts, and the seconds at which each ends."""
    rows, path = read_jsonl(speech / "train.jsonl")[:40], tmp_path_factory.mktemp("long") / "long.flac"
    clips = [soundfile.read(row["audio_filepath"])[0] for row in rows]
    soundfile.write(path, np.concatenate(clips), 16_000)
    return path, [row["text"] for row in rows], np.cumsum([len(clip) / 16_000 for clip in clips])


def test_a_long_recording_is_heard_in_chunks_with_its_words_in_their_places(trained, long_recording, monkeypatch):
    path, _, ends = long_recording
    model = voxtrain.load(trained)
    (chunked,) = model.transcribe_words([path])
    monkeypatch.setattr("voxtrain.asr.chunks.WHOLE_SECONDS", 1000)
    (whole,) = model.transcribe_words([path])
    assert ends[-1] > 60 and len(whole.words) > 60
    # This model normalises each chunk by its own statistics and knows only its own clips, so words do differ.
    assert jiwer.cer(whole.text, chunked.text) < 0.5 and len(chunked.words) == pytest.approx(len(whole.words), rel=0.2)
    assert all(0 <= a.start < a.end <= b.end <= ends[-1] + 0.001 for a, b in pairwise(chunked.words))
    assert chunked.words[-1].end > ends[-3]


def test_evaluate_scores_a_long_recording_as_one_row_and_explains_the_errors(trained, long_recording, tmp_path):
    path, texts, _ = long_recording
    rows = [
        {"audio_filepath": str(path), "text": " ".join(texts)},
        {"audio_filepath": tone(tmp_path / "a.wav"), "text": "Ü"},
    ]
    found = json.loads(command("evaluate", trained, manifest := write_jsonl(tmp_path / "m.jsonl", rows), "--json"))
    heard = voxtrain.load(trained).transcribe([row["audio_filepath"] for row in rows])
    expected = jiwer.process_words([rows[0]["text"], "ü"], heard)
    assert [found[key] for key in ("wer", "substitutions", "insertions", "deletions")] == [
        getattr(expected, key) for key in ("wer", "substitutions", "insertions", "deletions")
    ]
    assert (found["utterances"], found["unknown_characters"]) == (2, {"ü": 1})
    assert "95% interval" in command("evaluate", trained, manifest)


def test_transcribe_takes_folders_and_manifests_and_writes_subtitles(trained, speech, tmp_path):
    rows = read_jsonl(speech / "train.jsonl")
    lines = command("transcribe", trained, speech / "train.jsonl").splitlines()
    assert len(lines) == 60 and lines[0] == f"{rows[0]['audio_filepath']}\t{rows[0]['text']}"
    for folder in "in/a", "in/b":
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(rows[0]["audio_filepath"], tmp_path / folder / "clip.wav")
    command("transcribe", trained, tmp_path / "in", "--format", "srt", "--output", tmp_path / "out")
    command("transcribe", trained, tmp_path / "in/a/clip.wav", "--output", tmp_path / "one.vtt")
    for path in "out/a/clip.srt", "out/b/clip.srt", "one.vtt":
        assert " --> 00:00:0" in (cues := (tmp_path / path).read_text()) and rows[0]["text"][:20] in cues
    with pytest.raises(SystemExit, match="--overwrite"):
        command("transcribe", trained, tmp_path / "in", "--format", "srt", "--output", tmp_path / "out")


def test_an_output_that_cannot_be_written_and_a_set_with_no_words_are_refused_at_once(trained, tmp_path):
    manifest = write_jsonl(tmp_path / "m.jsonl", [{"audio_filepath": tone(tmp_path / "a.wav"), "text": "..."}])
    with pytest.raises(SystemExit, match="is a folder"):
        command("transcribe", trained, manifest, "--output", tmp_path, "--overwrite")
    with pytest.raises(SystemExit, match="no words to score"):
        command("evaluate", trained, manifest)


def test_arrays_give_what_their_file_gives(trained, speech):
    row, model = read_jsonl(speech / "train.jsonl")[0], voxtrain.load(trained)
    whole = soundfile.read(row["audio_filepath"], dtype="int16")[0]
    arrays = [whole, whole / 32768, np.stack([whole] * 2), np.stack([whole] * 2, 1), torch.tensor(whole / 32768)]
    assert model.transcribe(arrays, 16_000) == [row["text"]] * 5
    assert model.transcribe([soxr.resample(whole, 16_000, 48_000)], sample_rate=48_000) == [row["text"]]
    for mistake, message in ((whole, 16_000), "Give a list"), (([whole],), "sample_rate"):
        with pytest.raises(voxtrain.UserError, match=message):
            model.transcribe(*mistake)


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


def test_a_transcript_past_the_limit_is_left_out_and_does_not_reach_the_alphabet(speech, tmp_path):
    rows = read_jsonl(speech / "train.jsonl")
    manifest = write_jsonl(tmp_path / "m.jsonl", [*rows, rows[0] | {"text": "ж" * 10_001}])
    in_process("train_asr", "--train_data", manifest, "--max_steps", 1, "--output_dir", tmp_path / "run")
    assert "transcript too long" in read_jsonl(tmp_path / "run/skipped.jsonl")[0]["reason"]
    assert "ж" not in voxtrain.load(tmp_path / "run").vocabulary.tokens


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


@pytest.mark.slow("longest")
@needs_recordings
def test_the_small_recipe_learns_an4(tmp_path):
    data = ["--train_data", CORPORA / "an4/train.jsonl"]
    launch("train_asr.py", "--config", "recipes/asr_small.yaml", *data, "--output_dir", tmp_path)
    assert json.loads(cli("evaluate", tmp_path / "model", CORPORA / "an4/dev.jsonl", "--json").stdout)["wer"] <= 0.12
