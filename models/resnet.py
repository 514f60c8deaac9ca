"""ResNet34 with statistics pooling (Zeinali et al. 2019).

Inside, activations are `[B, C, T, bands]` with channels last in memory. The compiler takes any other order of four
dimensions for this one, and transposes it.
"""

from torch import Tensor, nn

from voxtrain.models.layers import BatchNorm, Relu, frame_mask
from voxtrain.models.pooling import statistics


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = BatchNorm(outputs)

    def forward(self, x: Tensor, mask: Tensor | None, relu: Relu = None) -> Tensor:
        """`mask` is that of the output's frames."""
        y = self.conv(x).permute(0, 2, 3, 1).contiguous()
        mask = None if mask is None else mask[:, :, None].expand(*y.shape[:3], 1)
        return self.norm(y, mask, relu).permute(0, 3, 1, 2)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.first, self.second = ConvNorm(inputs, outputs, stride=stride), ConvNorm(outputs, outputs)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        mask = None if mask is None else mask[:, :: self.stride]
        y = self.second(self.first(x, mask, "after"), mask)
        return (y + (x if self.shortcut is None else self.shortcut(x, mask))).relu_(), mask


class ResNet34(nn.Module):
    """Features `[B, T, mels]`, zero past their lengths, to embeddings `[B, size]`."""

    def __init__(self, mels: int, channels: int, size: int) -> None:
        super().__init__()
        self.stem, self.blocks = ConvNorm(1, channels), nn.ModuleList()
        for stage, depth in enumerate((3, 4, 6, 3)):
            for block in range(depth):
                stride = 2 if stage and not block else 1
                self.blocks.append(BasicBlock(channels, channels * stride, stride))
                channels, mels = channels * stride, -(-mels // stride)
        self.project = nn.Linear(2 * channels * mels, size)

    def forward(self, x: Tensor, lengths: Tensor | None) -> Tensor:
        mask = frame_mask(lengths, x.shape[1])
        x = self.stem(x[..., None].permute(0, 3, 1, 2), mask, "after")
        for block in self.blocks:
            x, mask = block(x, mask)
        return self.project(statistics(x.permute(0, 2, 3, 1).flatten(2), mask))
