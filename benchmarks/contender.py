"""One contender's process. It builds its work, then does it once for each line on its input, and answers in JSON.

The peers' environment runs this too, so it needs nothing but torch.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from voxtrain.hardware import keep_freed_memory

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Does the work at a precision. Where its own duration is not the figure, it returns the figures.
Turn = Callable[[str], dict[str, float] | None]


def autocast(precision: str) -> torch.autocast:
    return torch.autocast(DEVICE.type, torch.bfloat16, enabled=precision == "bf16")


def training_step(model: nn.Module, loss: Callable[[], Tensor]) -> Turn:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def turn(precision: str) -> None:
        with autocast(precision):
            value = loss()
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        assert value.isfinite()  # this also waits for the device

    return turn


def _take_peak_gb() -> float:
    """Since the last call. The usual `ru_maxrss` cannot be reset, and starts at the parent's."""
    if DEVICE.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak / 1e9
    kibibytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    Path("/proc/self/clear_refs").write_text("5")
    return int(kibibytes) * 1024 / 1e9


def main(order: dict[str, Any]) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    if order["malloc"]:
        keep_freed_memory()
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    module, _, function = order["builder"].rpartition(".")
    turn: Turn = getattr(importlib.import_module(f"benchmarks.{module}"), function)(**order["arguments"])
    before = None
    for precision in map(str.strip, sys.stdin):
        if precision != before:
            torch.cuda.empty_cache()  # all contenders share the GPU's memory
        before, start = precision, time.perf_counter()
        figures = turn(precision) or {}
        print(json.dumps({"seconds": time.perf_counter() - start, "peak_gb": _take_peak_gb()} | figures), file=answers)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
