"""Time-delay speaker encoders: features `[B, T, mels]`, zero past their lengths, to embeddings `[B, size]`."""

import torch
from torch import Tensor, nn

from voxtrain.models.layers import BatchNorm, Conv, frame_mask
from voxtrain.models.pooling import AttentiveStatistics, masked_mean, statistics


class Tdnn(nn.Module):
    """Convolution, ReLU, BatchNorm."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = Conv(inputs, outputs, kernel, dilation=dilation, stride=stride, bias=True)
        self.norm = BatchNorm(outputs)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return self.norm(self.conv(x), mask, relu="before")


class SeRes2Block(nn.Module):
    def __init__(self, channels: int, dilation: int, scale: int, bottleneck: int) -> None:
        super().__init__()
        self.expand = Tdnn(channels, channels)
        self.branches = nn.ModuleList(Tdnn(channels // scale, channels // scale, 3, dilation) for _ in range(scale - 1))
        self.merge = Tdnn(channels, channels)
        self.squeeze, self.excite = nn.Linear(channels, bottleneck), nn.Linear(bottleneck, channels)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        parts = list(self.expand(x, mask).chunk(len(self.branches) + 1, -1))
        for i, branch in enumerate(self.branches):
            parts[i] = branch(parts[i] + parts[i - 1] if i else parts[i], mask)
        y = self.merge(torch.cat(parts, -1), mask)
        return x + y * self.excite(self.squeeze(masked_mean(y, mask)).relu()).sigmoid()


class Ecapa(nn.Module):
    """ECAPA-TDNN (Desplanques et al. 2020). Below the paper's 512 channels, its other widths shrink in proportion."""

    def __init__(self, mels: int, channels: int, size: int, stride: int = 1, scale: int = 8) -> None:
        super().__init__()
        self.stride, joined, bottleneck = stride, min(3 * channels, 1536), min(channels // 4, 128)
        self.stem = Tdnn(mels, channels, 5, stride=stride)
        self.blocks = nn.ModuleList(SeRes2Block(channels, dilation, scale, bottleneck) for dilation in (2, 3, 4))
        self.join = Conv(3 * channels, joined, bias=True)
        self.pool = AttentiveStatistics(joined, bottleneck)
        self.norm = BatchNorm(2 * joined)
        self.project = nn.Linear(2 * joined, size)

    def frames(self, x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """What the pooling sees, and its mask."""
        mask = frame_mask(lengths, x.shape[1])
        mask = None if mask is None else mask[:, :: self.stride]
        outputs = [self.stem(x, mask)]
        for block in self.blocks:
            outputs.append(block(outputs[-1], mask))
        return self.join(torch.cat(outputs[1:], -1)).relu(), mask

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        return self.project(self.norm(self.pool(*self.frames(x, lengths))))


class XVector(nn.Module):
    """Snyder et al. 2018."""

    def __init__(self, mels: int, channels: int, size: int) -> None:
        super().__init__()
        wide = channels * 1500 // 512
        shapes = [(mels, channels, 5), (channels, channels, 3, 2), (channels, channels, 3, 3), (channels, channels)]
        self.layers = nn.ModuleList(Tdnn(*shape) for shape in [*shapes, (channels, wide)])
        self.segment, self.norm, self.project = nn.Linear(2 * wide, size), BatchNorm(size), nn.Linear(size, size)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        mask = frame_mask(lengths, x.shape[1])
        for layer in self.layers:
            x = layer(x, mask)
        return self.project(self.norm(self.segment(statistics(x, mask)).relu()))
