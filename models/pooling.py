"""Frames `[B, T, C]` to one vector `[B, 2C]` of means and standard deviations. Padding takes no part."""

from typing import Any

import torch
from torch import Tensor, nn

from voxtrain.models.layers import Conv, masked

FLOOR = 1e-5  # under the square root, whose slope at zero is infinite


def _wide_enough(dtype: torch.dtype) -> torch.dtype:
    """Sums and squares overflow float16. They do not overflow bfloat16, which then saves half of the memory traffic."""
    return torch.float32 if dtype == torch.float16 else dtype


def masked_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    """`[B, 1, C]`, in the precision of `x`. The backward pass of `Tensor.mean` would divide at every frame."""
    total = masked(x, mask).sum(1, keepdim=True, dtype=_wide_enough(x.dtype))
    return (total / (x.shape[1] if mask is None else mask.sum(1, keepdim=True).float())).to(x.dtype)


def statistics(x: Tensor, mask: Tensor | None) -> Tensor:
    x = x.to(_wide_enough(x.dtype))
    mean = masked_mean(x, mask)
    centred = x - mean.detach()  # as in `moments`
    return torch.cat([mean, (masked_mean(centred * centred, mask) + FLOOR).sqrt()], -1).squeeze(1)


class _SoftmaxMoments(torch.autograd.Function):
    """Mean and variance `[B, 1, C]` of `x` under a softmax of `scores`, with the gradient in closed form."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        weights = scores.softmax(1)
        mean = (weights * x).sum(1, keepdim=True)
        centred = x - mean
        var = (weights * centred).mul_(centred).sum(1, keepdim=True)
        ctx.save_for_backward(weights, centred, var)
        return mean, var

    @staticmethod
    def backward(ctx: Any, dmean: Tensor, dvar: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        weights, centred, var = ctx.saved_tensors
        slope = torch.addcmul(dmean, centred, dvar)
        dscores = torch.addcmul(-dvar * var, centred, slope).mul_(weights)
        return slope.addcmul_(centred, dvar).mul_(weights), dscores


class AttentiveStatistics(nn.Module):
    """Each channel weighs the frames in its own way, knowing the whole clip (Desplanques et al. 2020, 3.1).

    The paper's first layer sees each frame joined to the clip's statistics. It is linear, so the clip's part is
    computed once here, not once a frame.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.frame = Conv(channels, width, bias=True)
        self.context = nn.Linear(2 * channels, width, bias=False)
        self.score = Conv(width, channels, bias=True)

    def scores(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """`[B, T, C]`. Their softmax over time is the weights."""
        scores = self.score((self.frame(x) + self.context(statistics(x, mask))[:, None]).tanh())
        return scores if mask is None else scores + mask.to(scores.dtype).log()

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        mean, var = _SoftmaxMoments.apply(x.to(_wide_enough(x.dtype)), self.scores(x, mask))
        return torch.cat([mean, (var + FLOOR).sqrt()], -1).squeeze(1)
