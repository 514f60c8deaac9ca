"""How kernels are compiled by numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compiled on first use, and cached if there is a place to write.

    numba renews the cache only when the kernel's own file changes. After a change to these options, or to a helper in
    another file, touch the files that use them.
    """
    options: dict[str, Any] = {"nogil": True, "parallel": parallel, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install, run by a user with no home
        return njit(**options)(function)


def threaded(function: Callable[..., Any]) -> Any:
    """A kernel whose `prange` loops are shared among threads."""
    return kernel(function, parallel=True)
