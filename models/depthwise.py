"""Depthwise convolution on `[B, T, C]`, laid out so that oneDNN takes its fast CPU kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def as_row(x: Tensor) -> Tensor:
    """View `[B, T, C]` as a channels-last image one pixel high."""
    return x.unsqueeze(1).permute(0, 3, 1, 2)


def _as_column(x: Tensor) -> Tensor:
    """View `[B, T, C]` as a channels-last image one pixel wide."""
    return x.unsqueeze(2).permute(0, 3, 1, 2)


def as_frames(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(1, 2)


class _Depthwise(torch.autograd.Function):
    """oneDNN is fastest with time across the image, except for the weight gradient, which wants it upright."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _slide(x, weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:  # type: ignore[override]
        x, weight = ctx.saved_tensors
        grad = grad.contiguous()
        dx = _slide(grad, weight.flip(2)) if ctx.needs_input_grad[0] else None
        return dx, _filter_gradient(grad, x, weight.shape[2])


def _slide(x: Tensor, weight: Tensor) -> Tensor:
    if len(weight) <= 16 and x.dtype == torch.bfloat16:  # with a long filter, oneDNN would never return
        with torch.autocast("cpu", enabled=False):
            return _slide(x.float(), weight.float()).to(x.dtype)
    return as_frames(F.conv2d(as_row(x), weight.unsqueeze(2), padding=(0, weight.shape[2] // 2), groups=len(weight)))


@torch.library.custom_op("voxtrain::filter_gradient", mutates_args=())
def _filter_gradient(grad: Tensor, x: Tensor, kernel: int) -> Tensor:
    """An op, so that a compiled graph does not depend on which branches a batch takes."""
    dtype, channels, edge = x.dtype, x.shape[2], kernel // 2
    if dtype == torch.bfloat16 and kernel > 16:  # the float32 kernel gains more than the conversion costs
        grad, x = grad.float(), x.float()
    if x.shape[1] <= kernel:  # the fast kernel declines inputs shorter than the filter
        x, edge = F.pad(x, (0, 0, edge, edge)), 0
    images = _as_column(grad), _as_column(x), x.new_empty(channels, 1, kernel, 1)
    geometry = (1, 1), (edge, 0), (1, 1), False, (0, 0), channels
    _, dweight, _ = torch.ops.aten.convolution_backward(*images, None, *geometry, (False, True, False))
    return dweight.flatten().view(channels, 1, kernel).to(dtype)


_filter_gradient.register_fake(lambda grad, x, kernel: x.new_empty(x.shape[2], 1, kernel))


def cpu_depthwise(x: Tensor, weight: Tensor, stride: int, dilation: int) -> Tensor:
    """oneDNN's fast kernels take no stride or dilation. Dilation d is no dilation over d frames set side by side."""
    clips, frames, channels = x.shape
    if dilation == 1:
        y = _Depthwise.apply(x.contiguous(), weight)
    else:
        rows = frames // dilation + 1  # always some padding, or a compiled graph would fit only every other length
        x = F.pad(x, (0, 0, 0, rows * dilation - frames)).reshape(clips, rows, dilation * channels)
        y = _Depthwise.apply(x, weight.repeat(dilation, 1, 1)).reshape(clips, rows * dilation, channels)[:, :frames]
    return y if stride == 1 else y[:, ::stride]
