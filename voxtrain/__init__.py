"""Train speech models, and use them: `voxtrain.load("runs/asr/model").transcribe(paths)`."""

import os
from typing import Any

from voxtrain.data.errors import UserError

__all__ = ["UserError", "load"]


def load(model: str | os.PathLike[str], device: str | None = None, mixed_precision: str = "no") -> Any:
    """Open a trained model from a folder or a Hub id. No code in it is run. It goes on a GPU if there is one.

    With `mixed_precision="bf16"` it runs faster, and its results vary slightly with what else is in the batch.
    """
    from voxtrain.inference import open_model  # late, so that `voxtrain --help` need not wait for torch

    return open_model(os.fspath(model), device, mixed_precision=mixed_precision)
