"""Training-mode BatchNorm with its padding and its ReLU, in two passes each way where torch's kernels take six.

A clip is one flat row of `T × C` values, of which the first `ends[clip]` are real. The kernels walk it in strips of
whole frames, so that a layer with few channels vectorises too. `table` has what each column of a strip needs.
"""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from voxtrain.models.cpu.arrays import as_array, load, store, use_torchs_threads
from voxtrain.models.jit import kernel, threaded

STRIP, STRIPS = 512, 64  # the least values in a strip, and the strips in a job
MEAN, GAIN, SHIFT, OFFSET, SLOPE = range(5)  # rows of the table
ZERO, NO_FLOOR = np.float32(0), np.float32(-np.inf)
Floors = tuple[np.float32, np.float32]  # of the input and of the output: zero is a ReLU


@kernel
def _at(x: np.ndarray, grad: np.ndarray, table: np.ndarray, floors: Floors, c: int) -> tuple[Any, Any, Any]:
    """The centred input, the output, and the gradient that passes the output's floor. A NaN passes both."""
    value = load(x, c)
    centred = (floors[0] if value < floors[0] else value) - table[MEAN, c]
    y, slope = centred * table[GAIN, c] + table[SHIFT, c], load(grad, c)
    return (centred, floors[1], ZERO) if y <= floors[1] else (centred, y, slope)


@kernel
def _sum(x: np.ndarray, grad: np.ndarray, table: np.ndarray, floors: Floors, back: bool, sums: np.ndarray) -> None:
    width, plain, weighted = table.shape[1], sums[0], sums[1]
    for start in range(0, len(x), width):
        strip, slopes = x[start : start + width], grad[start:]
        for c in range(len(strip)):
            centred, _, slope = _at(strip, slopes, table, floors, c)
            term = slope if back else centred
            plain[c] += term
            weighted[c] += term * centred


@kernel
def _map(x: np.ndarray, grad: np.ndarray, table: np.ndarray, floors: Floors, back: bool, out: np.ndarray) -> None:
    width = table.shape[1]
    for start in range(0, len(x), width):
        strip, slopes, target = x[start : start + width], grad[start:], out[start:]
        for c in range(len(strip)):
            centred, y, slope = _at(strip, slopes, table, floors, c)
            dx = slope * table[GAIN, c] - table[OFFSET, c] - centred * table[SLOPE, c]
            store(target, c, (ZERO if load(strip, c) <= floors[0] else dx) if back else y)
    out[len(x) :] = 0


@threaded
def _sweep(
    x: np.ndarray,
    grad: np.ndarray,
    ends: np.ndarray,
    table: np.ndarray,
    floors: Floors,
    back: bool,
    sums: Any,
    out: Any,
) -> None:
    """Fill `out`, or `sums` if that is empty."""
    span, jobs = STRIPS * table.shape[1], sums.shape[1]
    for job in prange(len(x) * jobs):
        clip, part = divmod(np.int64(job), jobs)
        start = part * span
        real, slopes = x[clip, start : min(start + span, ends[clip])], grad[clip, start:]
        if out.size:
            _map(real, slopes, table, floors, back, out[clip, start : start + span])
        else:
            _sum(real, slopes, table, floors, back, sums[clip, part])


class _Rows:
    """One layer's table, and the two kinds of sweep over arrays `[B, T × C]`."""

    var: np.ndarray  # biased; the forward pass sets it

    def __init__(self, shape: torch.Size, lengths: np.ndarray, floors: Floors) -> None:
        clips, frames, self.channels = shape
        side_by_side = -(-STRIP // self.channels)
        self.table = np.zeros((5, side_by_side, self.channels), np.float32)
        self.sums_shape = clips, -(-frames // (STRIPS * side_by_side)), 2, side_by_side * self.channels
        self.count, self.floors = int(lengths.sum()), floors
        self.fixed = lengths * self.channels, self.table.reshape(5, -1), floors  # what every sweep is given

    def arrays(self, *tensors: Tensor) -> list[np.ndarray]:
        use_torchs_threads()
        return [as_array(x).reshape(self.sums_shape[0], -1) for x in tensors]

    def totals(self, x: np.ndarray, grad: np.ndarray, back: bool) -> np.ndarray:
        """`[2, C]`: the sum of the centred input or of the gradient, and of that times the centred input."""
        _sweep(x, grad, *self.fixed, back, sums := np.zeros(self.sums_shape, np.float32), x[:0])
        return sums.sum((0, 1)).reshape(2, -1, self.channels).sum(1)

    def fill(self, x: np.ndarray, grad: np.ndarray, back: bool, out: np.ndarray) -> None:
        _sweep(x, grad, *self.fixed, back, np.empty(self.sums_shape, np.float32), out)


class _Norm(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # the step deals with what is not finite
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, rows: _Rows, eps: float) -> Tensor:
        inputs, out = rows.arrays(x, y := torch.empty_like(x))
        # Moments about a real frame, because about zero a large mean would swamp a small variance.
        rows.table[MEAN] = np.maximum(x[0, 0].float().numpy(), rows.floors[0])
        mean, square = rows.totals(inputs, inputs, False) / rows.count  # the input stands in for a gradient
        rows.var = np.maximum(square - mean * mean, 0)
        ctx.rows, ctx.inverse_std = rows, (rows.var + eps) ** -0.5
        rows.table[MEAN] += mean
        rows.table[GAIN], rows.table[SHIFT] = as_array(weight) * ctx.inverse_std, as_array(bias)
        rows.fill(inputs, inputs, False, out)
        ctx.save_for_backward(x)
        return y

    @staticmethod
    @np.errstate(all="ignore")  # the step deals with what is not finite
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x,), rows = ctx.saved_tensors, ctx.rows
        inputs, slopes, out = rows.arrays(x, grad, dx := torch.empty_like(x))
        dbias, along = rows.totals(inputs, slopes, True)
        share = rows.table[GAIN] / rows.count
        rows.table[OFFSET], rows.table[SLOPE] = share * dbias, share * along * ctx.inverse_std**2
        rows.fill(inputs, slopes, True, out)
        return dx, torch.from_numpy(along * ctx.inverse_std), torch.from_numpy(dbias), None, None


def batch_norm(
    x: Tensor, mask: Tensor | None, weight: Tensor, bias: Tensor, eps: float, relu: str | None
) -> tuple[Tensor, Tensor, Tensor]:
    """`[B, ..., C]` normalised over its real frames, with their mean and unbiased variance."""
    before, after = (ZERO if relu == place else NO_FLOOR for place in ("before", "after"))
    frames = x.contiguous().view(1 if mask is None else x.shape[0], -1, x.shape[-1])
    lengths = np.array(frames.shape[1:2]) if mask is None else mask.numpy().reshape(frames.shape[:2]).sum(1)
    rows = _Rows(frames.shape, lengths, (before, after))
    y = _Norm.apply(frames, weight, bias, rows, eps).view(x.shape)
    return y, torch.from_numpy(rows.table[MEAN, 0]), torch.from_numpy(rows.var) * (rows.count / max(rows.count - 1, 1))
