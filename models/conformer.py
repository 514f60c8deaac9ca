"""FastConformer (Rekesh et al. 2023), as transformers' `ParakeetForCTC`."""

from dataclasses import dataclass
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.models.layers import BatchNorm, Conv, frame_mask, masked

ConformerSize = Literal["fastconformer_small", "fastconformer"]


@dataclass(frozen=True)
class ConformerLayout:
    stride: int  # a power of two
    stem: int  # channels of the subsampling convolutions
    width: int
    layers: int
    heads: int
    kernel: int


CONFORMERS: dict[ConformerSize, ConformerLayout] = {
    "fastconformer_small": ConformerLayout(4, 32, 96, 3, 2, 9),
    "fastconformer": ConformerLayout(8, 256, 512, 17, 8, 9),
}


class _Convolution(nn.Module):
    """Stands in for Parakeet's convolution module, whose BatchNorm would count the padding in training."""

    def __init__(self, theirs: Any) -> None:
        super().__init__()
        width, _, kernel = theirs.depthwise_conv.weight.shape
        bias = theirs.depthwise_conv.bias is not None
        self.pointwise_conv1 = Conv(width, 2 * width, bias=bias)
        self.depthwise_conv = Conv(width, width, kernel, groups=width, bias=bias)
        self.norm, self.activation = BatchNorm(width), theirs.activation
        self.pointwise_conv2 = Conv(width, width, bias=bias)
        self.load_state_dict(theirs.state_dict())

    def forward(self, x: Tensor, attention_mask: Tensor) -> Tensor:
        mask = attention_mask[:, 0, 0, :, None]  # the frames that the first one may attend to
        x = self.depthwise_conv(masked(F.glu(self.pointwise_conv1(x)), mask))
        return self.pointwise_conv2(self.activation(self.norm(x, mask)))


class FastConformer(nn.Module):
    """Features `[B, T, mels]`, zero past their lengths, to logits `[B, T / stride, outputs]` and their lengths."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, self.stride = network, network.config.encoder_config.subsampling_factor
        for layer in network.encoder.layers:
            layer.conv = _Convolution(layer.conv)

    @classmethod
    def new(cls, layout: ConformerLayout, mels: int, outputs: int, dropout: float) -> "FastConformer":
        from transformers import ParakeetCTCConfig, ParakeetForCTC

        encoder = regularized(dropout) | {
            "num_mel_bins": mels,
            "subsampling_factor": layout.stride,
            "subsampling_conv_channels": layout.stem,
            "hidden_size": layout.width,
            "intermediate_size": 4 * layout.width,
            "num_hidden_layers": layout.layers,
            "num_attention_heads": layout.heads,
            "conv_kernel_size": layout.kernel,
            "convolution_bias": False,  # BatchNorm follows, and without one the fast depthwise kernel applies
        }
        network = ParakeetForCTC(ParakeetCTCConfig(vocab_size=outputs, pad_token_id=0, encoder_config=encoder))
        for module in network.encoder.subsampling.modules():
            if isinstance(module, nn.Conv2d):  # transformers' spread of 0.02 would all but silence 3 × 3 filters
                module.reset_parameters()
        return cls(network)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        real = frame_mask(lengths, x.shape[1])[..., 0]
        return self.network(x, real).logits, (lengths - 1) // self.stride + 1

    def stages(self) -> list[list[nn.Module]]:
        encoder = self.network.encoder
        return [[encoder.subsampling], *([layer] for layer in encoder.layers), [self.network.ctc_head]]


def regularized(dropout: float) -> dict[str, float]:
    """For Parakeet's encoder config. Dropped layers would leave DDP waiting for their gradients."""
    return {"layerdrop": 0.0} | dict.fromkeys(["dropout", "activation_dropout", "attention_dropout"], dropout)
