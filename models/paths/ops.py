"""The path kernels as torch ops, which a compiled graph can hold.

`advance` and `along` are each cell's odds, as `numba_kernels` explains. On the monotonic graph `along` is empty.
"""

import importlib
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op


def _kernels(x: Tensor, dtw: bool) -> ModuleType:
    """Imported late, because each takes a while and a run needs only one."""
    return importlib.import_module(f"{__package__}.{'triton' if x.is_cuda and not dtw else 'numba'}_kernels")


@custom_op("voxtrain::trellis", mutates_args=())
def trellis(weights: Tensor, frames: Tensor, tokens: Tensor, dtw: bool, hard: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The forward pass over α·W: log Z in float64, `advance` and `along`. With `hard`, only the best way in counts."""
    return _kernels(weights, dtw).forward(weights, frames, tokens, dtw, hard)


@custom_op("voxtrain::marginals", mutates_args=())
def marginals(weights: Tensor, advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor) -> Tensor:
    """`weights` are only here to take the gradient."""
    return _kernels(advance, len(along) > 0).marginals(advance, along, frames, tokens)


@custom_op("voxtrain::covariance", mutates_args=())
def _covariance(
    advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor, gamma: Tensor, direction: Tensor
) -> Tensor:
    """Cov(Y, ⟨Y, direction⟩), which is the Hessian of log Z times `direction`."""
    return _kernels(advance, len(along) > 0).covariance(advance, along, frames, tokens, gamma, direction)


@custom_op("voxtrain::walk", mutates_args=())
def walk(advance: Tensor, along: Tensor, frames: Tensor, tokens: Tensor, chance: Tensor) -> Tensor:
    """A path, drawn with the uniform numbers `chance` `[B, T + N]`."""
    return _kernels(advance, len(along) > 0).walk(advance, along, frames, tokens, chance)


@trellis.register_fake
def _(weights: Tensor, frames: Tensor, tokens: Tensor, dtw: bool, hard: bool) -> tuple[Tensor, Tensor, Tensor]:
    log_z = weights.new_empty(weights.shape[:1], dtype=torch.float64)
    return log_z, weights.new_empty(weights.shape), weights.new_empty(weights.shape if dtw else (0, 0, 0))


for op in marginals, _covariance, walk:
    op.register_fake(lambda cells, *_: cells.new_empty(cells.shape))


def _keep_trellis(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:], output)
    ctx.set_materialize_grads(False)  # log Z takes the marginals and sends nothing back


def _pull_back(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
    return None if grad is None else _covariance(*ctx.saved_tensors, grad), None, None, None, None


marginals.register_autograd(_pull_back, setup_context=_keep_trellis)
