"""Sequence blocks for synthesis. Each takes and gives `[B, T, C]`, zero past the mask."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.models.layers import BatchNorm, Conv, Dropout, Linear, masked, tuned_for_cpu

Kind = Literal["transformer", "convolution"]


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """In bfloat16 on a CPU, the fused kernel takes over twice as long as the formula."""
    if not (tuned_for_cpu(query) and query.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(query, key, value, mask)
    scores = query * query.shape[-1] ** -0.5 @ key.mT + torch.where(mask, 0, -torch.inf).to(query.dtype)
    return scores.softmax(-1) @ value


class TransformerBlock(nn.Module):
    """FastSpeech's feed-forward Transformer block (Ren et al. 2019), with the norms first."""

    HEADS = 2

    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.mix = Linear(width, 3 * width), Linear(width, width)
        self.expand, self.shrink = Conv(width, 4 * width, kernel, bias=True), Conv(4 * width, width, bias=True)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norms[0](x)).unflatten(-1, (3, self.HEADS, -1)).permute(2, 0, 3, 1, 4)
        heard = attend(query, key, value, mask.mT[:, None])
        x = x + self.dropout(self.mix(heard.transpose(1, 2).flatten(2)))
        return masked(x + self.dropout(self.shrink(self.expand(masked(self.norms[1](x), mask)).relu())), mask)


class ConvolutionBlock(nn.Module):
    """ConvNeXt's block (Liu et al. 2022): nearly all of its work is two matrix products."""

    def __init__(self, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.depthwise, self.norm = Conv(width, width, kernel, groups=width), nn.LayerNorm(width)
        self.expand, self.shrink = Conv(width, 3 * width, bias=True), Conv(3 * width, width, bias=True)
        self.dropout = Dropout(dropout)
        with torch.no_grad():  # so that from the start each frame mostly sees itself
            self.depthwise.weight[..., kernel // 2] += 1

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        y = self.shrink(self.expand(self.norm(self.depthwise(x))).relu())
        return masked(x.to(y.dtype) + self.dropout(y), mask)


class Stack(nn.Module):
    def __init__(self, kind: Kind, layers: int, width: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.kind, block = kind, TransformerBlock if kind == "transformer" else ConvolutionBlock
        self.blocks, self.norm = (
            nn.ModuleList(block(width, kernel, dropout) for _ in range(layers)),
            nn.LayerNorm(width),
        )

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        if self.kind == "transformer":
            rates = torch.logspace(0, -4, x.shape[2] // 2, device=x.device)
            angles = torch.arange(x.shape[1], device=x.device)[:, None] * rates
            x = x + torch.cat([angles.sin(), angles.cos()], -1)
        x = masked(x, mask)
        for block in self.blocks:
            x = block(x, mask)
        return masked(self.norm(x), mask)


class PostNet(nn.Module):
    """Tacotron 2's correction to the decoder's mels (Shen et al. 2018)."""

    def __init__(self, mels: int, width: int, layers: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(Conv(width if layer else mels, width, 5) for layer in range(layers - 1))
        self.norms = nn.ModuleList(BatchNorm(width) for _ in range(layers - 1))
        self.head = Conv(width, mels, 5)
        nn.init.zeros_(self.head.weight)

    def forward(self, mels: Tensor, mask: Tensor) -> Tensor:
        x = mels
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = norm(conv(x), mask).tanh()
        return masked(mels + self.head(x), mask)
