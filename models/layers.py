"""Convolution and BatchNorm on `[B, T, C]`, with the parameters of their `torch.nn` namesakes.

With channels last, a 1x1 convolution is a matrix product and a depthwise one vectorises over channels.
"""

import math
from typing import Any, Literal, overload

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.models.cpu.depthwise import as_frames, as_row, cpu_depthwise

KERNEL_DTYPES = torch.float32, torch.bfloat16  # what the kernels in `cpu/` take
Relu = Literal["before", "after"] | None


@overload
def frame_mask(lengths: Tensor, frames: int) -> Tensor: ...
@overload
def frame_mask(lengths: None, frames: int) -> None: ...
def frame_mask(lengths: Tensor | None, frames: int) -> Tensor | None:
    """`[B]` lengths to a `[B, T, 1]` mask."""
    if lengths is None:
        return None
    return (torch.arange(frames, device=lengths.device) < lengths[:, None])[..., None]


def masked(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` with its padding at zero."""
    return x if mask is None else x * mask.to(x.dtype)


def moments(x: Tensor, mask: Tensor | None, dim: int | tuple[int, ...] = 1) -> tuple[Tensor, Tensor]:
    """Mean and biased variance of the real frames in float32, with `dim` kept."""
    x = x.float()
    share = 1.0 if mask is None else mask.float().mean(dim, keepdim=True)
    mean = masked(x, mask).mean(dim, keepdim=True) / share
    # A variance has no slope along its own mean, so the backward pass can skip that.
    return mean, masked(x - mean.detach(), mask).square().mean(dim, keepdim=True) / share


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
    groups: int = 1,
) -> Tensor:
    """`F.conv1d` on `[B, T, C]`."""
    # In float32 on a CPU, oneDNN's convolution can be twice as fast as the BLAS product.
    blas_is_slow = tuned_for_cpu(x) and _working_dtype(x) == torch.float32
    pointwise = (weight.shape[2], stride, groups) == (1, 1, 1)
    if pointwise and not blas_is_slow:
        return F.linear(x, weight.squeeze(2), bias)
    # Dilating a filter's one row changes nothing, but without it torch gives a lone thread's product to BLAS after all.
    geometry = (1, stride), (0, padding), (2 if pointwise else 1, dilation), groups
    return as_frames(F.conv2d(as_row(x.contiguous()), weight.unsqueeze(2), bias, *geometry))


def tuned_for_cpu(x: Tensor) -> bool:
    return x.device.type == "cpu" and not torch.compiler.is_exporting()


def _working_dtype(x: Tensor) -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype


def standardized_filtering(windows: Tensor, mask: Tensor | None, weight: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """Filters `[C, K]` on a waveform's windows `[B, T, K]`, then a GroupNorm with a group for each channel.

    Both are linear in the windows, so each channel's variance follows from their K × K covariance, and the norm
    folds into the filters. The model's largest activation is then written once, and never read for statistics.
    """
    with torch.autocast(windows.device.type, enabled=False):
        centred = masked(windows - moments(windows, mask)[0], mask)
        covariance = centred.mT @ centred / (windows.shape[1] if mask is None else mask.sum(1, keepdim=True))
        variance = ((covariance @ weight.T) * weight.T).sum(1, keepdim=True).clamp_min(0)
        filters = weight.T * (variance + 1e-5).rsqrt() * gain
    return torch.baddbmm(shift, centred, filters)


@torch.library.custom_op("voxtrain::random_bytes", mutates_args=(), tags=torch.Tag.nondeterministic_seeded)
def _random_bytes(shape: list[int]) -> Tensor:
    words = torch.empty(-(-math.prod(shape) // 8), dtype=torch.int64).random_(-(2**63), None)
    return words.view(torch.uint8)[: math.prod(shape)].view(shape)


_random_bytes.register_fake(lambda shape: torch.empty(shape, dtype=torch.uint8))


def drop(x: Tensor, rate: float) -> Tensor:
    """Dropout. On a CPU, drawing a number for each value would cost more than the layer, so each gets one byte."""
    if x.device.type != "cpu":
        return F.dropout(x, rate)
    dropped = min(max(round(256 * rate), rate > 0), 255)
    return x * (_random_bytes(x.shape) >= dropped).to(x.dtype).mul_(256 / (256 - dropped))


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.p) if self.training and self.p else x


class Linear(nn.Linear):
    """`nn.Linear` that takes the faster kernel for frames `[B, T, C]`."""

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self.weight[..., None], self.bias) if x.ndim == 3 else super().forward(x)


class Conv(nn.Conv1d):
    """`nn.Conv1d` on `[B, T, C]`, padded to keep the length unless told otherwise. Padded frames must be zero."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
        padding: int | None = None,
        bias: bool = False,
    ) -> None:
        self.plain_depthwise = groups == inputs == outputs and kernel % 2 == 1 and padding is None and not bias
        padding = dilation * (kernel // 2) if padding is None else padding
        super().__init__(inputs, outputs, kernel, stride, padding, dilation, groups, bias)

    def forward(self, x: Tensor) -> Tensor:
        stride, padding, dilation = self.stride[0], int(self.padding[0]), self.dilation[0]
        if self.plain_depthwise and tuned_for_cpu(x) and _working_dtype(x) in KERNEL_DTYPES:
            return cpu_depthwise(x.to(_working_dtype(x)), self.weight.to(_working_dtype(x)), stride, dilation)
        return convolve(x, self.weight, self.bias, stride, padding, dilation, self.groups)


class _MaskedNorm(torch.autograd.Function):
    """Training-mode BatchNorm over the real rows of `[N, C]`, on the native kernels.

    Zeroed padding adds nothing to those kernels' sums. It only inflates their count, by `ratio` = all rows / real rows.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, keep: Tensor, ratio: Tensor, weight: Tensor, bias: Tensor, eps: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        x = x * keep
        # The scratch running statistics make the kernel answer in float32.
        mean, var = torch.batch_norm_update_stats(x, torch.zeros_like(bias), torch.zeros_like(bias), 0.0)
        mean, var = mean * ratio, ((var + mean.square() * (1 - ratio)) * ratio).clamp_min(0)
        ctx.save_for_backward(x, keep, ratio, weight, mean, (var + eps).rsqrt())
        ctx.eps = eps
        ctx.mark_non_differentiable(mean, var)
        return F.batch_norm(x, mean, var, weight, bias, eps=eps).mul_(keep), mean, var

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        x, keep, ratio, weight, mean, inverse_std = ctx.saved_tensors
        grad = grad * keep
        dx, dweight, dbias = torch.ops.aten.native_batch_norm_backward(
            grad, x, weight * ratio, None, None, mean, inverse_std, True, ctx.eps, (True, True, True)
        )
        # `ratio` has mended the two terms that hold a mean, and must be taken back out of the direct one.
        dx = dx.addcmul_(grad, (weight * inverse_std * (1 - ratio)).to(grad.dtype)).mul_(keep)
        return dx, None, None, dweight, dbias, None


class BatchNorm(nn.BatchNorm1d):
    """`nn.BatchNorm1d` on `[..., C]`. Padding takes no part in the statistics, and comes out as zero."""

    running_mean: Tensor
    running_var: Tensor

    def forward(self, x: Tensor, mask: Tensor | None = None, relu: Relu = None) -> Tensor:
        """`mask` is `[..., 1]`, with the same leading shape as `x`. In each clip, the real frames come first."""
        fits = self.training and self.affine and x.ndim > 2 and x.dtype in KERNEL_DTYPES
        if fits and tuned_for_cpu(x) and not torch.compiler.is_compiling():
            return self._in_one_kernel(x, mask, relu)
        y = self._normalize(x.relu() if relu == "before" else x, mask)
        return y.relu() if relu == "after" else y

    def _in_one_kernel(self, x: Tensor, mask: Tensor | None, relu: Relu) -> Tensor:
        from voxtrain.models.cpu.norm import batch_norm

        y, mean, var = batch_norm(x, mask, self.weight, self.bias, self.eps, relu)
        self._remember(mean, var)
        return y

    def _normalize(self, x: Tensor, mask: Tensor | None) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        if mask is None or not self.training:
            # Not `F.batch_norm`, which raises when unreadable files leave a batch with one clip.
            state = self.weight, self.bias, self.running_mean, self.running_var
            y = torch.batch_norm(rows, *state, self.training, self.momentum or 0.0, self.eps, True)
            return (y if mask is None else y.mul_(mask.reshape(-1, 1).to(y.dtype))).view_as(x)
        count = mask.sum()
        if torch.compiler.is_compiling():  # the compiler fuses the plain formula with its neighbours
            mean, var = moments(x, mask, tuple(range(x.ndim - 1)))
            y = masked((x - mean) * ((var + self.eps).rsqrt() * self.weight) + self.bias, mask).to(x.dtype)
        else:
            keep = mask.reshape(-1, 1).to(x.dtype)
            y, mean, var = _MaskedNorm.apply(rows, keep, len(rows) / count, self.weight, self.bias, self.eps)
        self._remember(mean.detach().flatten(), var.detach().flatten() * (count / (count - 1).clamp_min(1)))
        return y.view_as(x)

    def _remember(self, mean: Tensor, var: Tensor) -> None:
        self.running_mean.lerp_(mean, self.momentum or 0.0)
        self.running_var.lerp_(var, self.momentum or 0.0)
