import json
import sys

import pytest
import yaml
from huggingface_hub import ModelCard

import voxtrain
from tests.helpers import ROOT, assert_same_weights, in_process, read_jsonl, run, wandb_records
from tests.hub import serve
from voxtrain.asr.settings import AsrSettings
from voxtrain.data.errors import UserError
from voxtrain.script import parse_settings


@pytest.fixture
def hub(tmp_path, monkeypatch):
    (root := tmp_path / "hub").mkdir()
    with serve(root) as env:
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", env["HF_ENDPOINT"])
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_test")
        yield root


def test_a_pushed_model_is_private_and_its_card_has_no_local_path(speech, tmp_path, hub):
    data = ["--train_data", speech / "train.jsonl", "--eval_data", speech / "dev.jsonl", "--audio_root", speech]
    in_process("train_asr", *data, "--max_steps", 2, "--push_to_hub", "--output_dir", tmp_path / "mine")
    assert (hub / "me/mine.private").exists()
    assert_same_weights(hub / "me/mine", tmp_path / "mine/model")
    card = ModelCard.load(hub / "me/mine/README.md")
    assert card.data.pipeline_tag == "automatic-speech-recognition"
    assert all(part in card.text for part in ("eval/dev/wer", "learning_rate: 0.003", "voxtrain.load("))
    assert not any(tmp_path.parent.name.encode() in path.read_bytes() for path in (hub / "me/mine").iterdir())
    with pytest.raises(UserError, match="already holds a model"):
        in_process("train_asr", *data, "--max_steps", 2, "--push_to_hub", "--output_dir", tmp_path / "other/mine")


def test_a_public_repository_needs_asking_for_and_gets_no_speakers(speech, tmp_path, hub):
    (hub / "me/open").mkdir(parents=True)
    (hub / "me/open/classifier.json").write_text("from an earlier upload")
    flags = ["--train_data", speech / "train.jsonl", "--max_steps", 1, "--per_device_train_batch_size", 4]
    flags += ["--push_to_hub", "--hub_model_id", "me/open", "--output_dir", tmp_path / "run"]
    with pytest.raises(UserError, match="is public"):
        in_process("train_speaker", *flags)
    assert not list((tmp_path / "run").glob("checkpoint-*"))
    in_process("train_speaker", *flags, "--hub_private_repo", "false")
    assert voxtrain.load(tmp_path / "run").heard and not voxtrain.load(hub / "me/open").heard
    assert not list((hub / "me/open").glob("classifier*"))


def test_a_bad_token_stops_the_run_before_it_trains(speech, tmp_path, hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_wrong")
    with pytest.raises(UserError, match="hf auth login"):
        in_process(
            "train_asr", "--train_data", speech / "train.jsonl", "--push_to_hub", "--output_dir", tmp_path / "run"
        )
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_wandb_gets_one_run_across_a_resume_with_the_best_scores_and_the_model(speech, tmp_path):
    flags = ["--train_data", speech / "train.jsonl", "--eval_data", speech / "train.jsonl", "--batch_seconds", 8]
    flags += ["--eval_steps", 100, "--watch_steps", 100, "--log_model", "--output_dir", tmp_path, "--cpu_threads", 1]
    run([sys.executable, "train_asr.py", *flags, "--max_steps", 200])
    run([sys.executable, "train_asr.py", *flags, "--max_steps", 220, "--learning_rate", 3])  # which ruins the model

    first, second = (list(wandb_records(path)) for path in sorted(tmp_path.glob("wandb/offline-run-*/*.wandb")))
    assert len({record.run.run_id for record in first + second if record.HasField("run")}) == 1
    assert any(record.metric.glob_name == "*" and record.metric.step_metric == "step" for record in second)
    assert any(item.nested_key[:1] == ["grads/encoder.head.weight"] for r in first for item in r.history.item)
    summary = {item.key: json.loads(item.value_json) for record in second for item in record.summary.update if item.key}
    scores = {
        row["step"]: row["eval/train/wer"] for row in read_jsonl(tmp_path / "metrics.jsonl") if "eval/train/wer" in row
    }
    assert summary["eval/train/wer"] == scores[summary["best_step"]] == min(scores.values()) < scores[220]
    (artifact,) = (record.artifact for record in second if record.artifact.type == "model")
    assert "model.safetensors" in [entry.path for entry in artifact.manifest.contents]


def test_the_example_sweep_parses_and_each_trial_gets_its_own_folder(monkeypatch):
    sweep = yaml.safe_load((ROOT / "docs/sweep.yaml").read_text())
    values = [f"--{name}={space.get('max') or space['values'][0]}" for name, space in sweep["parameters"].items()]
    fixed = sweep["command"][sweep["command"].index("${program}") + 1 : -1]
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    monkeypatch.setenv("WANDB_RUN_ID", "trial")
    assert parse_settings(AsrSettings, fixed + values).output_dir == "runs/sweep/trial"
