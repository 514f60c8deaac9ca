"""Models written the usual way, on `[B, C, T]` with `torch.nn` modules.

They are the baseline of the benchmarks and the reference of the tests. They share no code with voxtrain, but name
their weights as it does.
"""

from collections import OrderedDict
from itertools import pairwise

import torch
from torch import Tensor, nn


class Separable(nn.Module):
    def __init__(self, c_in: int, c_out: int, k: int = 1, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.depthwise: nn.Module = nn.Identity()
        if k > 1:
            self.depthwise = nn.Conv1d(c_in, c_in, k, stride, dilation * (k - 1) // 2, dilation, c_in, bias=False)
        self.pointwise = nn.Conv1d(c_in, c_out, 1, bias=False)
        self.norm = nn.BatchNorm1d(c_out, eps=1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.pointwise(self.depthwise(x)))


class QuartzBlock(nn.Module):
    def __init__(self, c_in: int, c_out: int, k: int) -> None:
        super().__init__()
        self.units = nn.ModuleList([Separable(c_in, c_out, k)] + [Separable(c_out, c_out, k) for _ in range(4)])
        self.residual = Separable(c_in, c_out)

    def forward(self, x: Tensor) -> Tensor:
        skip = self.residual(x)
        for unit in self.units[:-1]:
            x = unit(x).relu()
        return (self.units[-1](x) + skip).relu()


class QuartzNet(nn.Module):
    """Table 1 of Kriman et al. 2019. `repeats` is 1, 2 or 3 for 5x5, 10x5 or 15x5."""

    def __init__(self, repeats: int, mels: int = 64, outputs: int = 29) -> None:
        super().__init__()
        self.stem = Separable(mels, 256, 33, stride=2)
        self.blocks, c_in = nn.Sequential(), 256
        for k, c_out in [(33, 256), (39, 256), (51, 512), (63, 512), (75, 512)]:
            for _ in range(repeats):
                self.blocks.append(QuartzBlock(c_in, c_out, k))
                c_in = c_out
        self.tail = nn.ModuleList([Separable(512, 512, 87, dilation=2), Separable(512, 1024)])
        self.head = nn.Conv1d(1024, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.blocks(self.stem(x).relu())
        return self.head(self.tail[1](self.tail[0](x).relu()).relu())


class ConvReluBn(nn.Module):
    def __init__(self, c_in: int, c_out: int, k: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv1d(c_in, c_out, k, padding=dilation * (k - 1) // 2, dilation=dilation)
        self.norm = nn.BatchNorm1d(c_out)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x).relu())


class SeRes2(nn.Module):
    def __init__(self, c: int, dilation: int) -> None:
        super().__init__()
        self.expand, self.merge = ConvReluBn(c, c), ConvReluBn(c, c)
        self.branches = nn.ModuleList(ConvReluBn(c // 8, c // 8, 3, dilation) for _ in range(7))
        self.squeeze, self.excite = nn.Linear(c, 128), nn.Linear(128, c)

    def forward(self, x: Tensor) -> Tensor:
        splits = self.expand(x).chunk(8, 1)
        done = [self.branches[0](splits[0])]
        for i in range(1, 7):
            done.append(self.branches[i](splits[i] + done[-1]))
        y = self.merge(torch.cat([*done, splits[7]], 1))
        return x + y * self.excite(self.squeeze(y.mean(2)).relu()).sigmoid()[..., None]


class Ecapa(nn.Module):
    """Figure 2 of Desplanques et al. 2020. Its pooling's first layer is `attend`, which voxtrain splits in two."""

    def __init__(self, c: int, mels: int = 80) -> None:
        super().__init__()
        self.stem = ConvReluBn(mels, c, 5)
        self.blocks = nn.ModuleList(SeRes2(c, dilation) for dilation in (2, 3, 4))
        self.join = nn.Conv1d(3 * c, 1536, 1)
        self.attend, self.score = nn.Conv1d(3 * 1536, 128, 1), nn.Conv1d(128, 1536, 1)
        self.norm, self.project = nn.BatchNorm1d(3072), nn.Linear(3072, 192)

    def forward(self, x: Tensor) -> Tensor:
        first = self.blocks[0](self.stem(x))
        second = self.blocks[1](first)
        h = self.join(torch.cat([first, second, self.blocks[2](second)], 1)).relu()
        context = h.mean(2, keepdim=True), (h.var(2, correction=0, keepdim=True) + 1e-5).sqrt()
        alpha = self.score(self.attend(torch.cat([h, *(c.expand_as(h) for c in context)], 1)).tanh()).softmax(2)
        mean = (alpha * h).sum(2)
        std = (((alpha * h**2).sum(2) - mean**2).clamp_min(0) + 1e-5).sqrt()
        return self.project(self.norm(torch.cat([mean, std], 1)))


class Basic(nn.Module):
    def __init__(self, c_in: int, c_out: int) -> None:
        super().__init__()
        self.first, self.second = conv_bn(c_in, c_out, 3, c_out // c_in), conv_bn(c_out, c_out, 3, 1)
        self.shortcut = conv_bn(c_in, c_out, 1, 2) if c_in != c_out else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def conv_bn(c_in: int, c_out: int, k: int, stride: int) -> nn.Module:
    conv = nn.Conv2d(c_in, c_out, k, stride, k // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(c_out)))


class ResNet34(nn.Module):
    """Table 2 of Zeinali et al. 2019."""

    def __init__(self, c: int = 32, mels: int = 80) -> None:
        super().__init__()
        widths = [c] * 4 + [2 * c] * 4 + [4 * c] * 6 + [8 * c] * 3
        self.stem, self.blocks = conv_bn(1, c, 3, 1), nn.Sequential(*(Basic(*pair) for pair in pairwise(widths)))
        self.project = nn.Linear(2 * c * mels, 256)

    def forward(self, x: Tensor) -> Tensor:
        h = self.blocks(self.stem(x.mT[:, None]).relu()).permute(0, 3, 1, 2).flatten(1, 2)
        return self.project(torch.cat([h.mean(2), (h.var(2, correction=0) + 1e-5).sqrt()], 1))


class RawGru(nn.Module):
    """On waveforms `[B, 1, S]`. Its first layer and norm are `stem`, which voxtrain folds into one product."""

    def __init__(self, c: int = 512, size: int = 256) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(1, c, 10, 5, bias=False), nn.GroupNorm(c, c), nn.GELU())
        self.convs = nn.ModuleList(nn.Conv1d(c, c, k, 2, bias=False) for k in (3, 3, 3, 3, 2, 2))
        self.gru = nn.GRU(c, c * 3 // 2, 3, batch_first=True, dropout=0.3, bidirectional=True)
        self.project = nn.Linear(3 * c, size)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for conv in self.convs:
            x = nn.functional.gelu(conv(x))
        return self.project(torch.cat(tuple(self.gru(x.mT)[1][-2:]), 1))
