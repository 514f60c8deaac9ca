"""A distribution over alignment paths (Niu et al. 2024): q(Y) = exp(α⟨Y, W⟩) / Z.

A path runs from the first frame and token to the last of each. On the monotonic graph each frame stays on its token or
advances by one. On the DTW graph a frame may also take several tokens. Y is 1 on the path's cells, and 0 elsewhere.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from voxtrain.models.paths import ops

Graph = Literal["monotonic", "dtw"]


class _LogZ(torch.autograd.Function):
    """Gives `value` its gradient with respect to `weights`."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, value: Tensor, marginals: Tensor) -> Tensor:
        ctx.save_for_backward(marginals)
        return value.to(weights.dtype, copy=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return grad[:, None, None] * ctx.saved_tensors[0], None, None


class Paths:
    """A batch of distributions, from weights `[B, T, N]` and each clip's `frames` and `tokens`, both `[B]`.

    `marginals` `[B, T, N]` is the chance that the path visits each cell, and `log_z` is `[B]`. Both are differentiable.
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
        log_z, *self._odds = ops.trellis(self.weights.detach(), frames, tokens, self.dtw, False)
        self.marginals: Tensor = ops.marginals(self.weights, *self._odds, frames, tokens)
        self.log_z: Tensor = _LogZ.apply(self.weights, log_z, self.marginals)

    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        """`[B, T, N]`: one path for each clip, walked back from its end."""
        clips, rows, columns = self.weights.shape
        chance = torch.empty(clips, rows + columns, device=self.weights.device).uniform_(generator=generator)
        return ops.walk(*self._odds, self.frames, self.tokens, chance)

    def best(self) -> Tensor:
        """`[B, T, N]`: the likeliest path."""
        return best_path(self.weights, self.frames, self.tokens, self.dtw)

    def log_prob(self, path: Tensor) -> Tensor:
        """`[B]`."""
        return _inner(path, self.weights) - self.log_z

    def kl(self, other: "Paths") -> Tensor:
        """`[B]`: KL(self ‖ other) = ⟨γ, α·W - α'·W'⟩ - log Z + log Z', for the same graph and lengths."""
        return _inner(self.marginals, self.weights - other.weights) - self.log_z + other.log_z


def best_path(weights: Tensor, frames: Tensor, tokens: Tensor, dtw: bool) -> Tensor:
    """`Paths.best`, without the cost of summing over all the others."""
    clips, rows, columns = weights.shape
    _, *odds = ops.trellis(weights.detach(), frames, tokens, dtw, True)
    return ops.walk(*odds, frames, tokens, weights.new_zeros(clips, rows + columns))


def _inner(visits: Tensor, weights: Tensor) -> Tensor:
    return (visits * weights.nan_to_num(0)).sum((1, 2))  # padding may hold anything, but is never visited


def _require(condition: Tensor, message: str) -> None:
    if condition.is_cuda or torch.compiler.is_compiling():
        torch._assert_async(condition.all(), message)
    elif not condition.all():
        raise ValueError(f"{message}: clip {int(condition.int().argmin())} does not")
