import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from torch import nn

from tests.helpers import run
from train_asr import AsrSettings
from voxtrain.checkpoints import Progress, RunFolder
from voxtrain.data.errors import UserError
from voxtrain.inference import open_model
from voxtrain.keeper import Keeper
from voxtrain.model_folder import model_files, read_config


def progress(step=0):
    return Progress("id", {}, {}, 1.0, step=step)


def test_files_that_are_not_a_resumable_run_are_not_overwritten(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(UserError, match="no checkpoint"):
        RunFolder(tmp_path).claim(None)


def test_a_run_killed_before_its_first_checkpoint_starts_again(tmp_path):
    RunFolder(tmp_path).prepare()
    (tmp_path / "metrics.jsonl").touch()
    assert RunFolder(tmp_path).claim(None) is None


def test_a_busy_folder_is_refused(tmp_path):
    folder = RunFolder(tmp_path)
    folder.claim(None)
    code = "import sys, pathlib, voxtrain.checkpoints as c; c.RunFolder(pathlib.Path(sys.argv[1])).claim(None)"
    assert "Another run is using" in run([sys.executable, "-c", code, tmp_path], ok=False).stderr


def test_a_failed_save_leaves_the_last_checkpoint_and_no_other(tmp_path):
    def disk_fills(path):
        (Path(path) / "model.safetensors").touch()
        raise OSError("No space left on device")

    folder = RunFolder(tmp_path)
    folder.save(progress(9), 1, lambda path: None)
    with pytest.raises(OSError):
        folder.save(progress(10), 1, disk_fills)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-9"]


def test_an_older_checkpoint_does_not_overwrite_newer_ones(tmp_path):
    for step in 9, 10:
        RunFolder(tmp_path).save(progress(step), 0)
    assert RunFolder(tmp_path).claim(None).name == "checkpoint-10"
    with pytest.raises(UserError, match="already holds checkpoint-10"):
        RunFolder(tmp_path).claim(str(tmp_path / "checkpoint-9"))
    assert RunFolder(tmp_path / "branch").claim(str(tmp_path / "checkpoint-9")).name == "checkpoint-9"
    RunFolder(tmp_path / "branch").save(Progress("b", {}, {"resume_from_checkpoint": "origin"}, 1.0, step=12), 0)
    assert RunFolder(tmp_path / "branch").claim("origin").name == "checkpoint-12"


def test_the_best_model_is_kept_across_a_resume_and_a_change_of_evaluation_set(tmp_path):
    def keeper(fingerprint):
        model, corpus = nn.Linear(1, 1), SimpleNamespace(survey=SimpleNamespace(fingerprint=fingerprint))
        evaluation = SimpleNamespace(streams={"dev": SimpleNamespace(corpora=[corpus])}, metric="wer", variant="")
        task = SimpleNamespace(
            plain_model=model, evaluation=evaluation, export=lambda _: model_files("x", model, {}, "")
        )
        return Keeper(Accelerator(cpu=True), AsrSettings(), model, task, tmp_path / "model", progress())

    first = keeper("a")
    for step, wer in enumerate([0.5, 0.2, 0.3], 1):
        first.offer(step, {"eval/dev/wer": wer})
    keeper("a").offer(4, {"eval/dev/wer": 0.25})
    assert read_config(tmp_path / "model")["run"]["step"] == 2
    keeper("b")  # as when a finished run is launched again
    assert read_config(tmp_path / "model")["run"]["step"] == 2
    keeper("b").offer(5, {"eval/dev/wer": 0.9})
    assert [read_config(tmp_path / name)["run"]["step"] for name in ("model", "model-step-2")] == [5, 2]
    AcceleratorState._reset_state(reset_partial_state=True)


@pytest.mark.parametrize(
    ("config", "message"),
    [({}, "no voxtrain config"), ({"format_version": 2}, "newer"), ({"format_version": 1, "task": "asr"}, "damaged")],
)
def test_a_folder_that_is_not_a_whole_model_gets_a_plain_message(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        open_model(str(tmp_path))
