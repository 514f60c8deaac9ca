"""The `model/` folder: JSON and safetensors, and nothing that can run."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from voxtrain import storage
from voxtrain.data.errors import UserError

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"


def model_files(task: str, model: nn.Module, config: Mapping[str, Any], usage: str) -> dict[str, Any]:
    """The files that every model has. `usage` is a line of Python that uses `model`."""
    return {
        CONFIG: {"format_version": FORMAT_VERSION, "task": task, **config},
        WEIGHTS: safetensors.torch.save({name: value.cpu().contiguous() for name, value in model.state_dict().items()}),
        "README.md": f"---\nlibrary_name: voxtrain\ntags: [audio, {task}]\n---\n\n# A voxtrain `{task}` model\n\n"
        f'```python\nimport voxtrain\n\nmodel = voxtrain.load("FOLDER_OR_HUB_ID")\n{usage}\n```\n',
    }


def write_model(folder: Path, files: Mapping[str, Any], run: Mapping[str, Any]) -> None:
    """`run` records how the model came about: its step, its metrics, and whether its speech was synthetic."""
    card = f"\nTrained for {run['step']:,} steps{' on synthetic speech' if run['synthetic'] else ''}.\n"
    if run["metrics"]:
        card += "\n| Metric | Value |\n|---|---|\n" + "".join(
            f"| `{k}` | {v:.4g} |\n" for k, v in run["metrics"].items()
        )
    config = json.dumps({**files[CONFIG], "run": run}, indent=1)
    with storage.staged(folder) as partial:
        for name, content in {**files, CONFIG: config, "README.md": files["README.md"] + card}.items():
            (partial / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def find_model(name: str) -> Path:
    """A local folder, or the download of a Hub id."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder / "model" if (folder / "model" / CONFIG).exists() else folder
    if name.count("/") != 1 or Path(folder.parts[0]).exists():
        raise UserError(f"{name} is not a folder. Give a run's model/ folder, or a Hub id.")
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
    except Exception as error:  # the client's errors share no base class
        raise UserError(f"{name} is not a folder, and did not download from the Hub: {error}") from None


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
        newer = config["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"{folder} has no voxtrain {CONFIG}. Give the model/ folder of a run.") from None
    if newer:
        raise UserError(f"{folder} was written by a newer voxtrain (format {config['format_version']}). Upgrade.")
    return config


def load_weights(model: nn.Module, folder: Path) -> None:
    model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
