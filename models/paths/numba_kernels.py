"""The path recursions on the CPU, for both graphs.

Each cell keeps two odds. `along` is the chance that a path in it came from the previous token of the same frame, and
exists only on the DTW graph. `advance` is the chance that otherwise it came from the previous token of the previous
frame. So the DTW graph is the monotonic one with a scan along each row.
"""

import math

import numpy as np
import torch
from numba import njit
from torch import Tensor

from voxtrain.models.jit import kernel

NOWHERE = -1e30  # stands for log 0, and survives subtraction
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
ATANH_SERIES = tuple(1 / power for power in range(25, 0, -2))


@njit(inline="always", error_model="numpy", fastmath={"contract"})
def _merge(a: float, b: float, hard: bool) -> tuple[float, float]:
    """log(eᵃ + eᵇ) and b's share of it, to 1e-12. Series let a row vectorise, which calls to libm would not."""
    if hard:
        return (b if b > a else a), (1.0 if b > a else 0.0)
    gap = abs(a - b)
    small, reduced = 0.0, -min(gap, 32.0) / 64
    for term in EXP_SERIES:
        small = small * reduced + term
    for _ in range(6):
        small *= small
    small = 0.0 if gap > 32 else small
    z, series = small / (2 + small), 0.0
    for term in ATANH_SERIES:
        series = series * z * z + term
    return (b if b > a else a) + 2 * z * series, (1.0 if b > a else small) / (1 + small)


@kernel
def _forward(
    weights: np.ndarray, sizes: np.ndarray, hard: bool, log_z: np.ndarray, advance: np.ndarray, along: np.ndarray
) -> None:
    for clip, (frames, tokens) in enumerate(sizes):
        # Rows are shifted by one, and the cell before the first is where every path starts.
        last, row = np.full(tokens + 1, NOWHERE), np.full(tokens + 1, NOWHERE)
        last[0] = 0.0
        for t in range(frames):
            here, odds = weights[clip, t], advance[clip, t]
            for n in range(tokens):
                total, odds[n] = _merge(last[n + 1], last[n], hard)
                row[n + 1] = total + (NOWHERE if here[n] < NOWHERE else here[n])
            if along.size:
                for n in range(1, tokens):
                    step = row[n] + (NOWHERE if here[n] < NOWHERE else here[n])
                    row[n + 1], along[clip, t, n] = _merge(row[n + 1], step, hard)
            last, row = row, last
            row[0] = NOWHERE
        log_z[clip] = last[tokens]


@kernel
def _flow_back(advance: np.ndarray, along: np.ndarray, sizes: np.ndarray, out: np.ndarray) -> None:
    """Pass what `out` holds in each cell back to the cells that it was reached from, and add it there."""
    for clip, (frames, tokens) in enumerate(sizes):
        row, leaving, moving = np.zeros(tokens), np.zeros(tokens), np.zeros(tokens + 1)
        for t in range(frames - 1, -1, -1):
            here, odds = out[clip, t], advance[clip, t]
            for n in range(tokens):
                value = here[n] + leaving[n] - moving[n] + moving[n + 1]
                row[n] = leaving[n] = 0.0 if abs(value) < 1e-20 else value  # denormals would slow all that follows
            if along.size:
                for n in range(tokens - 1, 0, -1):
                    row[n - 1] += row[n] * along[clip, t, n]
                    leaving[n] = row[n] * (1 - along[clip, t, n])
                leaving[0] = row[0]
            for n in range(tokens):
                here[n], moving[n] = row[n], leaving[n] * odds[n]


@kernel
def _nudge(
    advance: np.ndarray, along: np.ndarray, sizes: np.ndarray, gamma: np.ndarray, direction: np.ndarray, out: np.ndarray
) -> None:
    """Moving the weights in `direction` changes each cell's odds. Write the flow that shifts between its sources."""
    for clip, (frames, tokens) in enumerate(sizes):
        last, row = np.zeros(tokens + 1), np.zeros(tokens + 1)  # the slope of each cell's log-sum
        for t in range(frames):
            for n in range(tokens):
                p, s = advance[clip, t, n], along[clip, t, n] if along.size else 0.0
                above = last[n + 1] + p * (last[n] - last[n + 1])
                row[n + 1] = above + (direction[clip, t, n] if gamma[clip, t, n] else 0.0)
                sideways = 0.0
                if s:
                    row[n + 1] += s * (row[n] - above)
                    sideways = gamma[clip, t, n] * s * (1 - s) * (row[n] - above)
                    out[clip, t, n - 1] += sideways
                if t:
                    diagonal = gamma[clip, t, n] * (1 - s) * p * (1 - p) * (last[n] - last[n + 1])
                    out[clip, t - 1, n] -= diagonal + sideways * (1 - p)
                    if n:
                        out[clip, t - 1, n - 1] += diagonal - sideways * p
            last, row = row, last


@kernel
def _walk(advance: np.ndarray, along: np.ndarray, sizes: np.ndarray, chance: np.ndarray, out: np.ndarray) -> None:
    for clip, (frames, tokens) in enumerate(sizes):
        t, n = frames - 1, tokens - 1
        for draw in chance[clip]:
            out[clip, t, n] = 1
            if t == 0 and n == 0:
                break
            # The edges are forced, so that even NaN weights give a path.
            s = along[clip, t, n] if along.size else 0.0
            if n and (t == 0 or draw < s):
                n -= 1
                continue
            if n and ((n == t and not along.size) or draw < s + (1 - s) * advance[clip, t, n]):
                n -= 1
            t -= 1


def _host(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().cpu().contiguous().numpy() for tensor in tensors]


def _sizes(frames: Tensor, tokens: Tensor) -> Tensor:
    return torch.stack([frames, tokens], 1).long()


def forward(weights: Tensor, frames: Tensor, tokens: Tensor, dtw: bool, hard: bool) -> tuple[Tensor, Tensor, Tensor]:
    log_z, advance = torch.empty(len(weights), dtype=torch.float64), torch.empty(weights.shape, dtype=weights.dtype)
    along = advance.new_zeros(weights.shape if dtw else (0, 0, 0))
    _forward(*_host(weights, _sizes(frames, tokens)), hard, *_host(log_z, advance, along))
    return log_z.to(weights.device), advance.to(weights.device), along.to(weights.device)


def marginals(advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor) -> Tensor:
    out, sizes = torch.zeros_like(advance, device="cpu"), _sizes(frames, tokens).cpu()
    out[torch.arange(len(out)), sizes[:, 0] - 1, sizes[:, 1] - 1] = 1
    _flow_back(*_host(advance, along, sizes, out))
    return out.to(frames.device)


def covariance(
    advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor, gamma: Tensor, direction: Tensor
) -> Tensor:
    out, trellis = torch.zeros_like(advance, device="cpu"), _host(advance, along, _sizes(frames, tokens))
    _nudge(*trellis, *_host(gamma, direction, out))
    _flow_back(*trellis, out.numpy())
    return out.to(frames.device)


def walk(advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor, chance: Tensor) -> Tensor:
    out = torch.zeros_like(advance, device="cpu")
    _walk(*_host(advance, along, _sizes(frames, tokens), chance, out))
    return out.to(frames.device)
