import json
import sys

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

import voxtrain
from tests.helpers import (
    CORPORA,
    assert_same_weights,
    cli,
    kill_at_step,
    launch,
    launch_command,
    needs_recordings,
    read_jsonl,
    run,
    tone,
    wandb_history,
    write_jsonl,
)

TINY = ["--channels", 32, "--logging_steps", 1]
BATCHES = {
    "train_speaker.py": ["--per_device_train_batch_size", 12, "--crop_seconds", 1],
    "train_ge2e.py": [
        "--speakers_per_batch",
        4,
        "--utterances_per_speaker",
        3,
        "--min_crop_seconds",
        0.5,
        "--max_crop_seconds",
        1,
    ],
}


@pytest.fixture(scope="module")
def trained(speech, tmp_path_factory):
    output = tmp_path_factory.mktemp("speaker")
    data = ["--train_data", speech / "train.jsonl", "--eval_data", speech / "dev.jsonl"]
    launch("train_speaker.py", *TINY, *BATCHES["train_speaker.py"], *data, "--max_steps", 80, "--output_dir", output)
    return output


@pytest.fixture(scope="module")
def clips(speech):
    return [row["audio_filepath"] for row in read_jsonl(speech / "dev.jsonl")]


def test_the_pictures_reach_plots_and_wandb(trained):
    history, _ = wandb_history(trained)
    pictures = "model/class_weights", "model/attention", "eval/dev/scores", "eval/dev/det", "eval/dev/embeddings"
    assert all(f"{key}.path" in history[-1] for key in pictures)
    names = {"class_weights", "attention", "dev_scores", "dev_det", "dev_embeddings"}
    assert {path.stem for path in (trained / "plots").iterdir()} >= names


def test_evaluate_agrees_with_training_and_verify_uses_its_threshold(trained, speech, clips):
    logged = read_jsonl(trained / "metrics.jsonl")[-1]
    measured = json.loads(cli("evaluate", trained / "model", speech / "dev.jsonl", "--json").stdout)
    assert measured["eer"] == pytest.approx(logged["eval/dev/eer"]) and measured["eer"] < 0.4
    assert measured["trials"] == 23 * 22 // 2
    verdict = json.loads(cli("verify", trained / "model", clips[0], clips[0], "--json").stdout)
    assert verdict == {"score": pytest.approx(1), "threshold": logged["eval/dev/threshold"], "same_speaker": True}


def test_bf16_embeddings_are_near_the_exact_ones(trained, clips):
    exact = voxtrain.load(trained / "model").embed(clips)
    rows = json.loads(cli("embed", trained / "model", *clips, "--mixed_precision", "bf16", "--json").stdout)
    quick = np.array([row["embedding"] for row in rows])
    assert np.abs(quick - exact).max() > 1e-5 and (quick * exact).sum(1).min() > 0.995
    with pytest.raises(voxtrain.UserError, match="mixed_precision"):
        voxtrain.load(trained / "model", mixed_precision="int8")


def test_embed_and_score_agree_with_the_api(trained, speech, clips, tmp_path):
    vectors = voxtrain.load(trained / "model").embed(clips[:3])
    assert (vectors.shape, vectors.dtype) == ((3, 256), np.float32)
    cli("embed", trained / "model", *clips[:3], "--output", tmp_path / "e.npz")
    assert np.load(tmp_path / "e.npz")["embeddings"] == pytest.approx(vectors, abs=1e-5)
    (tmp_path / "t.txt").write_text(f"{clips[0]} {clips[1]}\n{clips[2]} {clips[0]}\n")
    command = "score", trained / "model", speech / "dev.jsonl", "--trials", tmp_path / "t.txt", "--json"
    scores = [row["score"] for row in json.loads(cli(*command).stdout)]
    assert scores == pytest.approx([vectors[0] @ vectors[1], vectors[2] @ vectors[0]], abs=1e-4)
    (tmp_path / "t.txt").write_text(f"{clips[0]} gone.wav\n")
    assert "'gone.wav', which is missing" in cli(*command, ok=False).stderr


def test_as_norm_reports_the_plain_figure_beside_it(trained, speech):
    command = "evaluate", trained / "model", speech / "dev.jsonl", "--cohort", speech / "train.jsonl", "--json"
    measured = json.loads(cli(*command).stdout)
    assert measured["cosine/eer"] == pytest.approx(read_jsonl(trained / "metrics.jsonl")[-1]["eval/dev/eer"])
    assert 0 <= measured["eer"] < 0.5


@pytest.mark.parametrize("samples", [np.zeros(8000), np.full(8000, 0.3), np.resize([1, 0, -1], 8000) / 32768])
def test_verify_refuses_silence(trained, tmp_path, samples):
    soundfile.write(tmp_path / "quiet.wav", samples, 8000)
    with pytest.raises(voxtrain.UserError, match=r"quiet\.wav is silent"):
        voxtrain.load(trained / "model").verify(tmp_path / "quiet.wav", tmp_path / "quiet.wav")


def test_fine_tuning_keeps_known_speakers_and_calibrates_only_on_unheard_ones(trained, speech, clips, tmp_path):
    rows = read_jsonl(speech / "train.jsonl")
    grown = write_jsonl(tmp_path / "grown.jsonl", rows[:20] + [row | {"speaker": "0 new"} for row in rows[20:30]])
    flags = ["--init_from", trained / "model", "--train_data", grown, "--eval_data", speech / "train.jsonl"]
    flags += ["--learning_rate", 0, "--max_steps", 1, "--report_to", "none", "--output_dir", tmp_path / "run"]
    assert "2 speakers, and added 1" in launch("train_speaker.py", *flags).stdout
    model = tmp_path / "run/model"
    old, new = (load_file(path / "classifier.safetensors")["weight"] for path in (trained / "model", model))
    assert torch.equal(new.unflatten(0, (3, -1))[:, 1:], old.unflatten(0, (3, -1))[:, :2])

    done = cli("verify", model, *clips[:2], "--json")
    assert json.loads(done.stdout)["same_speaker"] is None and "--calibrate" in done.stderr
    assert "No threshold" in cli("evaluate", model, speech / "train.jsonl", "--calibrate", ok=False).stderr
    stored = json.loads(cli("evaluate", model, speech / "dev.jsonl", "--calibrate", "--json").stdout)["threshold"]
    assert voxtrain.load(model).verify(*clips[:2]).threshold == stored


def test_a_model_of_the_wrong_task_gets_a_plain_message(trained, clips):
    assert "cannot transcribe" in cli("transcribe", trained / "model", clips[0], ok=False).stderr


@pytest.mark.parametrize(
    ("script", "options"),
    [
        ("train_speaker.py", ["--optim", "muon", "--loss.rise_end", 0.9, "--loss.top_k", 2, "--loss.sub_centres", 2]),
        ("train_ge2e.py", ["--optim", "sgd", "--encoder", "raw_gru", "--form", "contrast"]),
    ],
)
def test_two_processes_with_noise_and_averaging_resume_to_the_same_bits(speech, tmp_path, script, options):
    noise, room = tone(tmp_path / "noise/a.wav", 3), tone(tmp_path / "rooms/a.wav", 0.01)
    flags = [*TINY, *BATCHES[script], *options, "--train_data", speech / "train.jsonl", "--report_to", "none"]
    flags += ["--noise_data", noise[:-6], "--rir_data", room[:-6], "--max_steps", 50, "--save_steps", 11]
    flags += ["--average_share", 0.7, "--dataloader_num_workers", 1]
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    launch(script, *flags, "--output_dir", calm, processes=2)
    kill_at_step(launch_command(script, *flags, "--output_dir", killed, processes=2), killed, 25)
    assert not (killed / "checkpoint-50").exists()
    launch(script, *flags, "--output_dir", killed, processes=2)
    assert_same_weights(calm / "checkpoint-50", killed / "checkpoint-50")
    assert_same_weights(calm / "model", killed / "model")


def test_the_kept_model_is_the_mean_of_the_last_steps(speech, tmp_path):
    flags = ["--train_data", speech / "train.jsonl", "--eval_data", speech / "dev.jsonl", "--encoder", "xvector"]
    flags += ["--max_steps", 6, "--save_steps", 1, "--average_share", 0.5, "--report_to", "none"]
    launch("train_ge2e.py", *TINY, *BATCHES["train_ge2e.py"], *flags, "--output_dir", tmp_path)
    steps = [load_file(tmp_path / f"checkpoint-{step}/model.safetensors") for step in (4, 5, 6)]
    for name, value in load_file(tmp_path / "model/model.safetensors").items():
        torch.testing.assert_close(value, (sum(step[f"embedder.{name}"] for step in steps) / 3).to(value))
    assert read_jsonl(tmp_path / "metrics.jsonl")[-1].keys() >= {"train/w", "train/b", "eval/dev/loss", "eval/dev/eer"}


def test_too_few_speakers_for_a_batch_is_a_clear_error(speech, tmp_path):
    done = run(
        [sys.executable, "train_ge2e.py", "--train_data", speech / "train.jsonl", "--output_dir", tmp_path], ok=False
    )
    assert "6 speaker(s)" in done.stderr and "--speakers_per_batch" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("script", BATCHES)
def test_the_demo_tells_unseen_voices_apart(script, tmp_path):
    assert "synthetic" in launch(script, "--output_dir", tmp_path).stdout
    assert read_jsonl(tmp_path / "metrics.jsonl")[-1]["eval/dev/eer"] < 0.1


@pytest.mark.slow
@needs_recordings
@pytest.mark.parametrize("task", ["speaker", "ge2e"])
def test_a_short_run_of_the_small_recipe_learns_real_voices(task, tmp_path):
    names = "librispeech/train-clean-5", "one-clip-speakers", "speechocean", "an4/train.jsonl"
    flags = ["--train_data", *(CORPORA / name for name in names), "--noise_data", CORPORA / "noise"]
    flags += ["--eval_data", CORPORA / "librispeech/dev", "--trials", CORPORA / "librispeech/dev-trials.txt"]
    launch(f"train_{task}.py", "--config", f"{task}_small", *flags, "--max_steps", 400, "--output_dir", tmp_path)
    assert read_jsonl(tmp_path / "metrics.jsonl")[-1]["eval/dev/eer"] < 0.2  # untrained features give 0.283
