import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import assert_same_weights, in_process, launch, read_jsonl, write_jsonl
from voxtrain.data.errors import UserError

PLATEAU = ["--lr_scheduler_type", "plateau", "--plateau_patience", 0, "--eval_steps", 3]
EVERY_LOSS = ["--loss.focal_gamma", 0.5, "--loss.ace", 0.1, "--loss.consistency", 0.2, "--masks.patches", 2]
CASES = {
    "ranger": [*PLATEAU, "--plateau_factor", 0.9],
    "radam": ["--model", "fastconformer_small", "--dropout", 0.1, "--ema_decay", 0.9],
    "novograd": [*EVERY_LOSS, "--masks_warmup", 0.5, "--unlabeled_data", "UNLABELED"],
}


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("optim", CASES)
def test_each_option_trains_and_resumes_to_the_same_bits(speech, tmp_path, optim, processes):
    audio = [{"audio_filepath": row["audio_filepath"]} for row in read_jsonl(speech / "dev.jsonl")]
    options = [write_jsonl(tmp_path / "u.jsonl", audio) if word == "UNLABELED" else word for word in CASES[optim]]
    flags = ["--train_data", speech / "train.jsonl", "--eval_data", speech / "dev.jsonl", "--optim", optim, *options]
    flags += ["--max_steps", 21, "--save_steps", 10, "--batch_seconds", 6, "--logging_steps", 1, "--report_to", "none"]
    flags += ["--learning_rate", 0.1, "--warmup_steps", 1]

    def train(output):
        if processes == 1:
            return in_process("train_asr", *flags, "--output_dir", output)
        launch("tests/scripts/spy.py", "train_asr.py", *flags, "--output_dir", output, processes=2)
        assert_same_weights(output / "weights-0.safetensors", output / "weights-1.safetensors")

    train(calm := tmp_path / "calm")
    resumed = shutil.copytree(calm, tmp_path / "resumed", ignore=shutil.ignore_patterns("checkpoint-2*", "model"))
    train(resumed)
    assert_same_weights(calm / "checkpoint-21", resumed / "checkpoint-21")
    if optim == "radam":
        assert_same_weights(*(folder / "checkpoint-21/average.safetensors" for folder in (calm, resumed)))
    first, second = (
        [(r["train/ctc"], r["train/learning_rate"]) for r in read_jsonl(f / "metrics.jsonl")] for f in (calm, resumed)
    )
    assert first == second
    if optim == "ranger":
        assert first[-1][1] < first[9][1] < first[1][1]
    assert sum(loss for loss, _ in first[-5:]) < 0.7 * sum(loss for loss, _ in first[:5]), first


def test_the_plateau_schedule_cuts_as_pytorchs_does():
    from voxtrain.asr.settings import AsrSettings
    from voxtrain.optimization import Plateau

    settings, ours = AsrSettings(learning_rate=1, final_learning_rate=0.05, plateau_patience=1), Plateau()
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=1, threshold=0, min_lr=0.05)
    for score in (torch.rand(20) - torch.arange(20) / 40).tolist():
        ours.update(score, "dev", settings, str)
        theirs.step(score)
        assert ours.scale == optimizer.param_groups[0]["lr"]
    assert ours.scale < 0.2


def test_the_kept_model_is_the_moving_average_of_the_steps(speech, tmp_path):
    flags = ["--max_steps", 12, "--save_steps", 1, "--save_total_limit", 0, "--ema_decay", 0.4, "--batch_seconds", 5]
    in_process("train_asr", "--train_data", speech / "train.jsonl", *flags, "--output_dir", tmp_path)
    mean, name = 0, "encoder.head.weight"
    for step in range(1, 13):
        decay = min(0.4, (step - 1) / (step + 8))
        mean = decay * mean + (1 - decay) * load_file(tmp_path / f"checkpoint-{step}/model.safetensors")[name]
    torch.testing.assert_close(load_file(tmp_path / "model/model.safetensors")[name], mean)


def test_layer_norms_add_up_to_the_gradient_norm_and_reach_tensorboard(speech, tmp_path):
    flags = ["--max_steps", 4, "--watch_steps", 2, "--logging_steps", 1, "--report_to", "tensorboard"]
    in_process("train_asr", "--train_data", speech / "train.jsonl", *flags, "--output_dir", tmp_path)
    logged = read_jsonl(tmp_path / "metrics.jsonl")
    norms = [[value for key, value in row.items() if key.startswith("layers/grad_norm/")] for row in logged]
    assert [bool(each) for each in norms] == [False, True, False, True] and (tmp_path / "plots/layers.png").exists()
    assert torch.tensor(norms[1]).norm() == pytest.approx(logged[1]["train/grad_norm"], rel=1e-4)
    events = EventAccumulator(str(tmp_path / "tensorboard"), {"histograms": 0}).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(
        [row["train/loss"] for row in logged]
    )
    assert [event.step for event in events.Histograms("grads/encoder.head.weight")] == [2, 4]


def test_a_run_that_emits_only_blanks_says_so_and_unknown_characters_are_named(speech, tmp_path, capsys):
    dev = write_jsonl(tmp_path / "dev.jsonl", [row | {"text": "Über"} for row in read_jsonl(speech / "dev.jsonl")])
    flags = ["--max_steps", 30, "--logging_steps", 5, "--optim", "adamw", "--learning_rate", 0.03, "--batch_seconds", 8]
    flags += ["--masks.bands", 200, "--masks.band_width", 64]  # nothing is left to hear
    in_process(
        "train_asr",
        "--train_data",
        speech / "train.jsonl",
        "--eval_data",
        dev,
        *flags,
        "--output_dir",
        tmp_path / "run",
    )
    said = capsys.readouterr().out
    assert "emits only blanks" in said and "--learning_rate" in said and "'ü' × 23" in said
    assert json.loads((tmp_path / "run/model/config.json").read_text())["run"]["metrics"]["eval/dev/wer"] >= 1


def test_other_unlabelled_data_is_refused_by_name(speech, tmp_path):
    flags = ["--train_data", speech / "train.jsonl", "--max_steps", 1, "--output_dir", tmp_path]
    in_process("train_asr", *flags)
    with pytest.raises(UserError, match="--unlabeled_data"):
        in_process("train_asr", *flags, "--unlabeled_data", speech / "dev.jsonl")
