"""Frames `[B, T, C]` to one vector `[B, 2C]` of means and standard deviations. Padding takes no part."""

import torch
from torch import Tensor, nn

from voxtrain.models.layers import Conv, masked

FLOOR = 1e-5  # under the square root, whose slope at zero is infinite


def masked_mean(x: Tensor, mask: Tensor | None) -> Tensor:
    """`[B, 1, C]`, in the precision of `x`."""
    if mask is None:
        return x.mean(1, keepdim=True)
    return (masked(x, mask).sum(1, keepdim=True, dtype=torch.float32) / mask.sum(1, keepdim=True)).to(x.dtype)


def _wide_enough(x: Tensor) -> Tensor:
    """Squares overflow float16. They do not overflow bfloat16, which then saves half of the memory traffic."""
    return x.float() if x.dtype == torch.float16 else x


def statistics(x: Tensor, mask: Tensor | None) -> Tensor:
    x = _wide_enough(x)
    mean = masked_mean(x, mask)
    centred = x - mean.detach()  # as in `moments`
    return torch.cat([mean, (masked_mean(centred * centred, mask) + FLOOR).sqrt()], -1).squeeze(1)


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

    def weights(self, x: Tensor, mask: Tensor | None) -> Tensor:
        """`[B, T, C]`, summing to 1 over time."""
        scores = self.score((self.frame(x) + self.context(statistics(x, mask))[:, None]).tanh())
        return (scores if mask is None else scores.masked_fill(~mask, -torch.inf)).softmax(1)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        weights, x = self.weights(x, mask), _wide_enough(x)
        mean = (weights * x).sum(1, keepdim=True)
        centred = x - mean.detach()
        return torch.cat([mean.squeeze(1), ((weights * centred * centred).sum(1) + FLOOR).sqrt()], -1)
