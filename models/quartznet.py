"""QuartzNet (Kriman et al. 2019): time-channel separable convolutions."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from voxtrain.models.features import Count
from voxtrain.models.layers import BatchNorm, Conv, Relu, drop, frame_mask, masked

Size = Literal["small", "small_2d", "5x5", "10x5", "15x5"]


@dataclass(frozen=True)
class Layout:
    """The shape of a QuartzNet. Pairs are (kernel, channels)."""

    stride: int
    stem: tuple[int, int]
    blocks: tuple[tuple[int, int], ...]
    depth: int  # separable convolutions in a block
    tail: tuple[int, int]
    width: int  # channels under the head
    patches: int = 0  # above 0, two 2-D convolutions with this many channels do the stem's striding

    def frames(self, inputs: Count) -> Count:
        return (inputs - 1) // self.stride + 1


def _published(repeats: int) -> Layout:
    blocks = (33, 256), (39, 256), (51, 512), (63, 512), (75, 512)
    return Layout(2, (33, 256), tuple(block for block in blocks for _ in range(repeats)), 5, (87, 512), 1024)


LAYOUTS: dict[Size, Layout] = {
    "small": Layout(4, (11, 192), ((5, 192),) * 3, 2, (5, 192), 256),
    "small_2d": Layout(4, (1, 192), ((5, 192),) * 3, 2, (5, 192), 256, patches=16),
    "5x5": _published(1),
    "10x5": _published(2),
    "15x5": _published(3),
}


class Unit(nn.Module):
    """A depthwise convolution unless the kernel is 1, then a pointwise one, BatchNorm and ReLU."""

    dropout = 0.0

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.depthwise = (
            Conv(inputs, inputs, kernel, stride=stride, dilation=dilation, groups=inputs)
            if kernel > 1
            else nn.Identity()
        )
        self.pointwise = Conv(inputs, outputs)
        self.norm = BatchNorm(outputs, eps=1e-3)

    def forward(self, x: Tensor, mask: Tensor | None, relu: Relu = "after") -> Tensor:
        x = self.depthwise(x)
        return self.norm(self.pointwise(drop(x, self.dropout) if self.training and self.dropout else x), mask, relu)


class Patches(nn.Module):
    """Two 3 × 3 convolutions over time and bands, each of stride 2. A formant then looks alike in every voice."""

    def __init__(self, mels: int, channels: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(1, channels, 3, 2, 1), nn.Conv2d(channels, channels, 3, 2, 1)])
        self.outputs = channels * -(-mels // 4)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        x = x[..., None]
        for conv in self.convs:
            x, lengths = conv(x.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last)), (lengths + 1) // 2
            x = x.permute(0, 2, 3, 1)
            x = masked(x.flatten(2).relu(), frame_mask(lengths, x.shape[1])).unflatten(2, x.shape[2:])
        return x.flatten(2)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, depth: int) -> None:
        super().__init__()
        self.units = nn.ModuleList(Unit(outputs if i else inputs, outputs, kernel) for i in range(depth))
        self.residual = Unit(inputs, outputs)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        y = x
        for unit in self.units:
            y = unit(y, mask, None if unit is self.units[-1] else "after")
        return (y + self.residual(x, mask, None)).relu_()


class QuartzNet(nn.Module):
    """Features `[B, T, mels]`, zero past their lengths, to logits `[B, T / stride, outputs]` and their lengths."""

    def __init__(self, layout: Layout, mels: int, outputs: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.layout = layout
        kernel, channels = layout.stem
        self.patches = Patches(mels, layout.patches) if layout.patches else None
        self.stem = (
            Unit(self.patches.outputs, channels) if self.patches else Unit(mels, channels, kernel, layout.stride)
        )
        self.blocks = nn.ModuleList()
        for kernel, width in layout.blocks:
            self.blocks.append(Block(channels, width, kernel, layout.depth))
            channels = width
        kernel, width = layout.tail
        self.tail = nn.ModuleList([Unit(channels, width, kernel, dilation=2), Unit(width, layout.width)])
        self.head = Conv(layout.width, outputs, bias=True)
        for unit in self.modules():
            if isinstance(unit, Unit) and unit is not self.stem:
                unit.dropout = dropout

    def stages(self) -> list[list[nn.Module]]:
        return [[self.stem, *filter(None, [self.patches])], *([block] for block in self.blocks), [self.head]]

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        mask = frame_mask(self.layout.frames(lengths), self.layout.frames(x.shape[1]))
        x = self.stem(self.patches(x, lengths) if self.patches else x, mask)
        for block in self.blocks:
            x = block(x, mask)
        for unit in self.tail:
            x = unit(x, mask)
        return self.head(x), self.layout.frames(lengths)
