"""Depthwise convolution on `[B, T, C]`, laid out so that oneDNN takes its fast CPU kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def as_row(x: Tensor) -> Tensor:
    """View `[B, T, C]` as a channels-last image one pixel high."""
    return x.unsqueeze(1).permute(0, 3, 1, 2)


def as_frames(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).flatten(1, 2)


class _Depthwise(torch.autograd.Function):
    """The input's gradient is a forward convolution too, which is faster than oneDNN's own backward pass."""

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
    """An op, so that it can sit in a compiled graph. Only training pays for importing numba."""
    from voxtrain.models.cpu.filter_gradient import filter_gradient

    return filter_gradient(grad, x, kernel).to(x.dtype)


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
