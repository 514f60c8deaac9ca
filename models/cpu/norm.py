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
    """One layer's input and table. Forward, the input stands in for the gradient."""

    def __init__(self, x: Tensor, lengths: Tensor, floors: Floors) -> None:
        self.channels, self.floors, self.ends = x.shape[2], floors, lengths.numpy() * x.shape[2]
        self.count, self.table = int(lengths.sum()), np.zeros((5, -(-STRIP // x.shape[2]), x.shape[2]), np.float32)

    def sweep(self, x: Tensor, grad: Tensor | None, out: Tensor) -> np.ndarray:
        inputs = [as_array(y).reshape(len(x), -1) for y in (x, x if grad is None else grad)]
        table = self.table.reshape(5, -1)
        sums = np.zeros((len(x), -(-inputs[0].shape[1] // (STRIPS * table.shape[1])), 2, table.shape[1]), np.float32)
        use_torchs_threads()
        _sweep(*inputs, self.ends, table, self.floors, grad is not None, sums, as_array(out).reshape(len(x), -1))
        return sums

    def totals(self, x: Tensor, grad: Tensor | None) -> np.ndarray:
        """`[2, C]`: the sum of the centred input or of the gradient, and of that times the centred input."""
        return self.sweep(x, grad, x[:, :0]).sum((0, 1)).reshape(2, -1, self.channels).sum(1)

    def result(self, x: Tensor, grad: Tensor | None) -> Tensor:
        self.sweep(x, grad, out := torch.empty(x.shape, dtype=x.dtype))
        return out


class _Norm(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # the step deals with what is not finite
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, rows: _Rows, eps: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        # Moments about a real frame, because about zero a large mean would swamp a small variance.
        rows.table[MEAN] = x[0, 0].float().clamp_min(float(rows.floors[0])).numpy()
        mean, square = rows.totals(x, None) / rows.count
        var = np.maximum(square - mean * mean, 0)
        ctx.rows, ctx.inverse_std = rows, (var + eps) ** -0.5
        rows.table[MEAN] += mean
        rows.table[GAIN], rows.table[SHIFT] = as_array(weight) * ctx.inverse_std, as_array(bias)
        ctx.save_for_backward(x)
        ctx.mark_non_differentiable(*(moments := (torch.from_numpy(rows.table[MEAN, 0]), torch.from_numpy(var))))
        return rows.result(x, None), *moments

    @staticmethod
    @np.errstate(all="ignore")  # the step deals with what is not finite
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x,), rows, grad = ctx.saved_tensors, ctx.rows, grad.contiguous()
        dbias, along = rows.totals(x, grad)
        share = rows.table[GAIN] / rows.count
        rows.table[OFFSET], rows.table[SLOPE] = share * dbias, share * along * ctx.inverse_std**2
        return rows.result(x, grad), torch.from_numpy(along * ctx.inverse_std), torch.from_numpy(dbias), None, None


def batch_norm(
    x: Tensor, lengths: Tensor, weight: Tensor, bias: Tensor, eps: float, relu: str | None
) -> tuple[Tensor, Tensor, Tensor]:
    """`[B, T, C]` normalised over its real frames, with their mean and biased variance."""
    before, after = (ZERO if relu == place else NO_FLOOR for place in ("before", "after"))
    return _Norm.apply(x.contiguous(), weight, bias, _Rows(x, lengths, (before, after)), eps)
