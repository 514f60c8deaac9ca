"""Models written the usual way, on `[B, C, T]` with `torch.nn` modules.

They are the baseline of the benchmarks and the reference of the tests. They share no code with voxtrain, but name
their weights as it does.
"""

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
