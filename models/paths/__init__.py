"""A distribution over alignment paths (Niu et al. 2024): q(Y) = exp(α⟨Y, W⟩) / Z.

A path runs from the first frame and token to the last of each. On the monotonic graph each frame stays on its token or
advances by one. On the DTW graph a frame may also take several tokens. Y is 1 on the path's cells, and 0 elsewhere.
"""

from functools import cached_property
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Graph = Literal["monotonic", "dtw"]


class _Trellis:
    """The forward pass over α·W `[B, T, N]`: log Z, and at each cell the odds of each way in."""

    def __init__(self, weights: Tensor, frames: Tensor, tokens: Tensor, dtw: bool, hard: bool = False) -> None:
        self.kernels: ModuleType
        if weights.is_cuda and not dtw:
            from voxtrain.models.paths import triton_kernels

            self.kernels = triton_kernels
        else:
            from voxtrain.models.paths import numba_kernels

            self.kernels = numba_kernels
        self.sizes = frames, tokens
        self.log_z, *self.odds = self.kernels.forward(weights.detach(), frames, tokens, dtw, hard)

    @cached_property
    def marginals(self) -> Tensor:
        return self.kernels.marginals(*self.odds, *self.sizes)

    def covariance(self, direction: Tensor) -> Tensor:
        """Cov(Y, ⟨Y, direction⟩), which is the Hessian of log Z times `direction`."""
        return self.kernels.covariance(*self.odds, *self.sizes, self.marginals, direction)

    def walk(self, chance: Tensor) -> Tensor:
        return self.kernels.walk(*self.odds, *self.sizes, chance)


class _Marginals(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, trellis: _Trellis) -> Tensor:
        ctx.trellis = trellis
        return trellis.marginals.detach()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.trellis.covariance(grad), None


class _LogZ(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, trellis: _Trellis) -> Tensor:
        ctx.trellis = trellis
        ctx.save_for_backward(weights)
        return trellis.log_z.to(weights.dtype).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return grad[:, None, None] * _Marginals.apply(ctx.saved_tensors[0], ctx.trellis), None


class Paths:
    """A batch of distributions, from weights `[B, T, N]` and each clip's `frames` and `tokens`, both `[B]`.

    Cells past those lengths are ignored, whatever they hold. Results are float32, under autocast too, or float64 for
    float64 weights. The sums inside are always float64, so very peaked weights lose nothing.
    """

    def __init__(
        self, weights: Tensor, frames: Tensor, tokens: Tensor, graph: Graph = "monotonic", alpha: float = 1.0
    ) -> None:
        _, rows, columns = weights.shape
        self.dtw, self.frames, self.tokens = graph == "dtw", frames, tokens
        _require((frames > 0) & (frames <= rows) & (tokens > 0) & (tokens <= columns), "lengths must fit the weights")
        if not self.dtw:
            _require(frames >= tokens, "a monotonic path needs at least as many frames as tokens")
        self.weights = weights if weights.dtype == torch.float64 else weights.float()
        self.weights = self.weights if alpha == 1 else alpha * self.weights

    @cached_property
    def _trellis(self) -> _Trellis:
        return _Trellis(self.weights, self.frames, self.tokens, self.dtw)

    @cached_property
    def log_z(self) -> Tensor:
        """`[B]`. Its gradient with respect to W is α times the marginals."""
        return _LogZ.apply(self.weights, self._trellis)

    @cached_property
    def marginals(self) -> Tensor:
        """`[B, T, N]`: the chance that the path visits each cell. Differentiable."""
        return _Marginals.apply(self.weights, self._trellis)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """`[B, T, N]`: one path for each clip, walked back from its end."""
        clips, rows, columns = self.weights.shape
        return self._trellis.walk(torch.rand(clips, rows + columns, generator=generator, device=self.weights.device))

    def best(self) -> Tensor:
        """`[B, T, N]`: the likeliest path."""
        clips, rows, columns = self.weights.shape
        trellis = _Trellis(self.weights, self.frames, self.tokens, self.dtw, hard=True)
        return trellis.walk(torch.zeros(clips, rows + columns, device=self.weights.device))

    def log_prob(self, path: Tensor) -> Tensor:
        """`[B]`."""
        return _inner(path, self.weights) - self.log_z

    def kl(self, other: "Paths") -> Tensor:
        """`[B]`: KL(self ‖ other) = ⟨γ, α·W - α'·W'⟩ - log Z + log Z', for the same graph and lengths."""
        return _inner(self.marginals, self.weights - other.weights) - self.log_z + other.log_z


def _inner(visits: Tensor, weights: Tensor) -> Tensor:
    return (visits * weights.nan_to_num(0)).sum((1, 2))  # padding may hold anything, but is never visited


def _require(condition: Tensor, message: str) -> None:
    if condition.is_cuda:
        torch._assert_async(condition.all(), message)
    elif not condition.all():
        raise ValueError(f"{message}: clip {int(condition.int().argmin())} does not")
