"""The `model/` folder: JSON and safetensors, and nothing that can run."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from voxtrain import storage
from voxtrain.data.errors import UserError

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "config.json", "model.safetensors"
HUB_TASKS = {"asr": "automatic-speech-recognition", "speaker": "feature-extraction", "tts": "text-to-speech"}


def model_files(task: str, model: nn.Module, config: Mapping[str, Any], usage: str) -> dict[str, Any]:
    """The files that every model has. `usage` is a line of Python that uses `model`."""
    weights = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    kind = (
        f"\nIt is a `{config['model_type']}` network, and opens in transformers too.\n"
        if "model_type" in config
        else ""
    )
    tag = f"pipeline_tag: {HUB_TASKS[task]}\n" if task in HUB_TASKS else ""
    return {
        CONFIG: {**config, "format_version": FORMAT_VERSION, "task": task},
        WEIGHTS: safetensors.torch.save(weights, {"format": "pt"}),
        "README.md": f"---\nlibrary_name: voxtrain\n{tag}tags: [audio, {task}]\n---\n\n# A voxtrain `{task}` model\n\n"
        f'```python\nimport voxtrain\n\nmodel = voxtrain.load("FOLDER_OR_HUB_ID")\n{usage}\n```\n{kind}',
    }


def _card(run: Mapping[str, Any]) -> str:
    how = "Fine-tuned" if run.get("fine_tuned") else "Trained"
    card = f"\n{how} for {run['step']:,} steps{' on synthetic speech' if run['synthetic'] else ''}.\n"
    if metrics := run["metrics"]:
        card += "\n| Metric | Value |\n|---|---|\n" + "".join(f"| `{k}` | {v:.4g} |\n" for k, v in metrics.items())
    settings = "".join(f"    {name}: {json.dumps(value)}\n" for name, value in run["settings"].items())
    return f"{card}\n## Settings\n\nThose that name files are left out.\n\n{settings}"


def write_model(folder: Path, files: Mapping[str, Any], run: Mapping[str, Any]) -> None:
    """`run` records how the model came about: its step, metrics and settings, and whether its speech was synthetic."""
    config = json.dumps({**files[CONFIG], "run": run}, indent=1)
    with storage.staged(folder) as partial:
        for name, content in {**files, CONFIG: config, "README.md": files["README.md"] + _card(run)}.items():
            (partial / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@cache
def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        folder = Path(
            snapshot_download(name, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*", "adapter*"])
        )
        if not any(folder.glob("model*.safetensors")):  # older models of transformers', which load as weights only
            snapshot_download(name, allow_patterns="pytorch_model*.bin")
    except Exception as error:  # the client's errors share no base class
        raise UserError(f"{name} is not a folder, and did not download from the Hub: {error}") from None
    return folder


def find_model(name: str) -> Path:
    """A local folder, or the download of a Hub id."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder / "model" if (folder / "model" / CONFIG).exists() else folder
    if name.count("/") != 1 or Path(folder.parts[0]).exists():
        raise UserError(f"{name} is not a folder. Give a run's model/ folder, or a Hub id.")
    return _download(name)


def read_config(folder: Path) -> dict[str, Any]:
    """Of transformers' models, only recognisers open, so one is taken for that."""
    try:
        config = json.loads((folder / CONFIG).read_text(encoding="utf-8"))
        if "format_version" not in config and "model_type" in config:
            return config | {"task": "asr"}
        newer = config["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"{folder} has no voxtrain {CONFIG}. Give the model/ folder of a run.") from None
    if newer:
        raise UserError(f"{folder} was written by a newer voxtrain (format {config['format_version']}). Upgrade.")
    return config


def load_weights(model: nn.Module, folder: Path) -> None:
    model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
