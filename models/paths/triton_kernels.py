"""The path recursions on a GPU, for the monotonic graph. They mirror `numba_kernels`, and never touch the host.

One program takes one clip. It holds a row of tokens in registers, and loops over the frames.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

NOWHERE = tl.constexpr(-1e30)


@triton.jit
def _forward(
    weights: tl.tensor,
    advance: tl.tensor,
    log_z: tl.tensor,
    sizes: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    HARD: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    clip, n = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    frames, tokens = tl.load(sizes + 2 * clip), tl.load(sizes + 2 * clip + 1)
    row = tl.full((BLOCK,), NOWHERE, tl.float64)
    for t in range(frames):
        cells = (clip * rows + t) * columns + n
        before = tl.where(n > 0, tl.gather(row, tl.maximum(n - 1, 0), 0), tl.where(t == 0, 0.0, NOWHERE))
        small = tl.exp(-tl.abs(row - before)) * (0.0 if HARD else 1.0)
        tl.store(advance + cells, tl.where(before > row, 1.0, small) / (1 + small), n < tokens)
        here = tl.load(weights + cells, n < tokens, 0.0).to(tl.float64)
        row = tl.where(before > row, before, row) + tl.log(1 + small) + tl.where(here < NOWHERE, NOWHERE, here)
    tl.store(log_z + clip, tl.sum(tl.where(n == tokens - 1, row, 0.0)))


@triton.jit
def _flow_back(
    advance: tl.tensor,
    out: tl.tensor,
    sizes: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    SEED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    clip, n = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    frames, tokens = tl.load(sizes + 2 * clip), tl.load(sizes + 2 * clip + 1)
    row = tl.where(n == tokens - 1, SEED, 0.0).to(tl.float64)
    for back in range(frames):
        cells = (clip * rows + frames - 1 - back) * columns + n
        row += tl.load(out + cells, n < tokens, 0.0)
        tl.store(out + cells, row, n < tokens)
        moving = row * tl.load(advance + cells, n < tokens, 0.0)
        row += tl.where(n + 1 < tokens, tl.gather(moving, tl.minimum(n + 1, BLOCK - 1), 0), 0.0) - moving


@triton.jit
def _nudge(
    advance: tl.tensor,
    gamma: tl.tensor,
    direction: tl.tensor,
    out: tl.tensor,
    sizes: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    clip, n = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    frames, tokens = tl.load(sizes + 2 * clip), tl.load(sizes + 2 * clip + 1)
    row = tl.zeros((BLOCK,), tl.float64)
    for t in range(frames):
        cells = (clip * rows + t) * columns + n
        p, visits = tl.load(advance + cells, n < tokens, 0.0), tl.load(gamma + cells, n < tokens, 0.0)
        gap = tl.where(n > 0, tl.gather(row, tl.maximum(n - 1, 0), 0), 0.0) - row
        diagonal = visits * p * (1 - p) * gap
        shifted = tl.where(n + 1 < tokens, tl.gather(diagonal, tl.minimum(n + 1, BLOCK - 1), 0), 0.0) - diagonal
        tl.store(out + cells - columns, shifted, (n < tokens) & (t > 0))
        row += p * gap + tl.load(direction + cells, visits > 0, 0.0)


@triton.jit
def _walk(
    advance: tl.tensor,
    chance: tl.tensor,
    out: tl.tensor,
    sizes: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    clip = tl.program_id(0).to(tl.int64)
    frames, n = tl.load(sizes + 2 * clip), tl.load(sizes + 2 * clip + 1) - 1
    for back in range(frames):
        t = frames - 1 - back
        cell = (clip * rows + t) * columns + n
        tl.store(out + cell, 1.0)
        drawn = tl.load(chance + clip * (rows + columns) + back) < tl.load(advance + cell)
        n -= ((n > 0) & (drawn | (n == t))).to(n.dtype)


def _launch(kernel: Any, frames: Tensor, tokens: Tensor, *tensors: Tensor, **constants: float) -> None:
    clips, rows, columns = tensors[0].shape
    block, sizes = max(32, triton.next_power_of_2(columns)), torch.stack([frames, tokens], 1).int()
    with torch.cuda.device_of(sizes):  # Triton launches on the current device
        kernel[(clips,)](
            *tensors, sizes, rows, columns, BLOCK=block, num_warps=min(8, max(1, block // 256)), **constants
        )


def forward(weights: Tensor, frames: Tensor, tokens: Tensor, dtw: bool, hard: bool) -> tuple[Tensor, Tensor, Tensor]:
    log_z, advance = weights.new_empty(len(weights), dtype=torch.float64), weights.new_empty(weights.shape)
    _launch(_forward, frames, tokens, weights.contiguous(), advance, log_z, HARD=hard)
    return log_z, advance, advance.new_zeros(0, 0, 0)


def marginals(advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor) -> Tensor:
    _launch(_flow_back, frames, tokens, advance, out := torch.zeros_like(advance), SEED=1.0)
    return out


def covariance(
    advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor, gamma: Tensor, direction: Tensor
) -> Tensor:
    _launch(_nudge, frames, tokens, advance, gamma, direction.contiguous(), out := torch.zeros_like(advance))
    _launch(_flow_back, frames, tokens, advance, out, SEED=0.0)
    return out


def walk(advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor, chance: Tensor) -> Tensor:
    _launch(_walk, frames, tokens, advance, chance, out := torch.zeros_like(advance))
    return out
