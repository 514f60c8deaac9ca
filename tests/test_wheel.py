import json
import os
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, read_jsonl, run

SCRIPTS = {
    "asr": "--batch_seconds 8",
    "speaker": "--per_device_train_batch_size 4",
    "ge2e": "--speakers_per_batch 2",
    "tts": "--batch_seconds 8",
}


@pytest.mark.slow
def test_the_wheel_trains_and_transcribes_in_a_project_with_its_own_models_and_data(speech, tmp_path):
    leftovers = shutil.ignore_patterns(".*", "build", "dist", "runs", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=leftovers)
    run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source])
    shutil.rmtree(source)
    # A new environment with only the wheel in it. It borrows this one's libraries, but not its editable voxtrain.
    run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"])
    python, env = tmp_path / "env/bin/python", {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    project = tmp_path / "project"
    (project / "data").mkdir(parents=True)
    for path in "models.py", "data/__init__.py":
        (project / path).write_text("raise SystemExit('this belongs to the user')")

    def inside(*words):
        done = subprocess.run([*map(str, words)], cwd=project, env=env, text=True, capture_output=True, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    inside(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"))
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert Path(inside(python, "-c", "import voxtrain.models as m; print(m.__file__)")).is_relative_to(packages)

    for task, flags in SCRIPTS.items():
        launch = [python, "-m", "accelerate.commands.launch", "-m", f"train_{task}", "--config", f"{task}_small"]
        inside(*launch, "--train_data", speech / "train.jsonl", "--max_steps", 2, "--report_to", "none", *flags.split())
    clip, voxtrain = read_jsonl(speech / "dev.jsonl")[0]["audio_filepath"], tmp_path / "env/bin/voxtrain"
    assert json.loads(inside(voxtrain, "transcribe", "runs/asr", clip, "--json"))[0]["path"] == clip
    assert len(json.loads(inside(voxtrain, "embed", "runs/ge2e", clip, "--json"))[0]["embedding"]) == 256
    assert json.loads(inside(voxtrain, "speak", "runs/tts", "Turn on.", "--json"))["seconds"] > 0
