"""The weight gradient of a depthwise convolution. oneDNN's takes two to three times as long."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from voxtrain.models.cpu.arrays import as_array, load, use_torchs_threads
from voxtrain.models.jit import kernel, threaded

# A tile of channels, frames and taps. With its sizes fixed, the loops unroll and the frames stay in registers.
WIDTH, FRAMES, TAPS = 64, 16, 4
SHARES = 4  # of the clips, summed apart. Not the number of threads, on which a result must not depend.


@kernel
def _zeros(rows: int) -> np.ndarray:
    """`rows` of `WIDTH`, flat, and starting on a cache line."""
    space = np.zeros(rows * WIDTH + 16, np.float32)
    return space[-np.int64(space.ctypes.data // 4) % 16 :][: rows * WIDTH]


@kernel
def _copy_channels(frames: np.ndarray, first: int, out: np.ndarray) -> None:
    for t in range(len(frames)):
        source, target = frames[t, first : first + WIDTH], out[t * WIDTH :]
        for c in range(len(source)):
            target[c] = load(source, c)


@kernel
def _add_tile(grad: np.ndarray, x: np.ndarray, sums: np.ndarray) -> None:
    for c in range(WIDTH):
        s0, s1, s2, s3 = sums[c], sums[WIDTH + c], sums[2 * WIDTH + c], sums[3 * WIDTH + c]
        for t in range(FRAMES):
            at = t * WIDTH + c
            s0 += grad[at] * x[at]
            s1 += grad[at] * x[at + WIDTH]
            s2 += grad[at] * x[at + 2 * WIDTH]
            s3 += grad[at] * x[at + 3 * WIDTH]
        sums[c], sums[WIDTH + c], sums[2 * WIDTH + c], sums[3 * WIDTH + c] = s0, s1, s2, s3


@kernel
def _correlate_share(grad: np.ndarray, x: np.ndarray, share: int, first: int, out: np.ndarray) -> None:
    frames, taps = x.shape[1], len(out)
    slopes, inputs, sums = _zeros(frames + FRAMES), _zeros(frames + FRAMES + taps + TAPS), _zeros(taps + TAPS)
    for clip in range(share, len(x), SHARES):
        _copy_channels(grad[clip], first, slopes)
        _copy_channels(x[clip], first, inputs[taps // 2 * WIDTH :])
        for t in range(0, frames, FRAMES):
            for tap in range(0, taps, TAPS):
                _add_tile(slopes[t * WIDTH :], inputs[(t + tap) * WIDTH :], sums[tap * WIDTH :])
    for tap in range(taps):
        for c in range(min(WIDTH, out.shape[1] - first)):
            out[tap, first + c] = sums[tap * WIDTH + c]


@threaded
def _correlate(grad: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    for job in prange(SHARES * -(-x.shape[2] // WIDTH)):
        block, share = divmod(np.int64(job), SHARES)
        _correlate_share(grad, x, share, block * WIDTH, out[share])


def filter_gradient(grad: Tensor, x: Tensor, taps: int) -> Tensor:
    """Float32 `[C, 1, taps]`, from the input `[B, T, C]` and the gradient of an output of the same length."""
    use_torchs_threads()
    out = torch.empty(SHARES, taps, x.shape[2])
    _correlate(as_array(grad), as_array(x), out.numpy())
    return out.sum(0).T.contiguous()[:, None]
