"""Tensors as numba's kernels see them. NumPy has no bfloat16, so those travel as their bits."""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from torch import Tensor


def as_array(x: Tensor) -> np.ndarray:
    """Of float32 or bfloat16. It shares the memory of a contiguous tensor."""
    x = x.detach().contiguous()
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()


def use_torchs_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    if torch.get_num_threads() != threads:  # the two share OpenMP, whose count numba sets when it starts
        torch.set_num_threads(threads)


def load(array: np.ndarray, at: int) -> Any:
    """In a kernel, an element as float32."""


def store(array: np.ndarray, at: int, value: Any) -> None:
    """In a kernel, set an element from a float32."""


@overload(load)
def _load(array: Any, at: Any) -> Any:
    def widened(array: Any, at: Any) -> Any:  # a bfloat16 is the upper half of a float32
        return np.uint32(array[at] << 16).view(np.float32)

    def plain(array: Any, at: Any) -> Any:
        return array[at]

    return widened if array.dtype == numba.uint16 else plain


@overload(store)
def _store(array: Any, at: Any, value: Any) -> Any:
    def rounded(array: Any, at: Any, value: Any) -> Any:  # to the nearest, and a tie to the even one
        bits = np.float32(value).view(np.uint32)
        array[at] = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16

    def plain(array: Any, at: Any, value: Any) -> Any:
        array[at] = value

    return rounded if array.dtype == numba.uint16 else plain
