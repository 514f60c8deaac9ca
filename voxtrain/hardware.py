"""Devices, precision and threads."""

import ctypes
import os
import platform
import resource
import sys

import torch


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def on_gpu() -> bool:
    """Whether training runs on one: there is one, and the launcher was not told `--cpu`."""
    return torch.cuda.is_available() and os.environ.get("ACCELERATE_USE_CPU", "").lower() not in ("1", "true", "yes")


def native_bf16() -> bool:
    if on_gpu():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # oneDNN may have been told to use less than the processor has.
    return bool(torch.cpu.get_capabilities().get("avx512_bf16")) and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def choose_precision(wanted: str) -> str:
    """What will really be used, as Accelerate names it."""
    if wanted == "auto":
        launcher = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        wanted = launcher if launcher in ("fp16", "bf16") else "bf16" if native_bf16() else "fp16"
    return "no" if wanted == "fp16" and not on_gpu() else wanted  # Accelerate has no fp16 on a CPU


def inference_seconds(model: torch.nn.Module) -> float:
    """Of audio in a batch, when not training. A GPU wants filling, and a CPU wants its activations in its cache."""
    return 25.0 if next(model.parameters()).is_cpu else 200.0


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Otherwise each activation is mapped afresh, and page faults slow the step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, libc = -1, -4, ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
