"""Waveforms to speaker embeddings, through any of the encoders."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from voxtrain.models.features import FeatureConfig, LogMel
from voxtrain.models.layers import BatchNorm
from voxtrain.models.masking import MaskConfig, mask_features
from voxtrain.models.raw_gru import RawGru
from voxtrain.models.resnet import ResNet34
from voxtrain.models.tdnn import Ecapa, XVector

Encoder = Literal["ecapa_small", "ecapa512", "ecapa1024", "resnet34", "xvector", "raw_gru"]
# Each encoder's usual channels and embedding size.
WIDTHS: dict[Encoder, tuple[int, int]] = {
    "ecapa_small": (160, 256),
    "ecapa512": (512, 192),
    "ecapa1024": (1024, 192),
    "resnet34": (32, 256),
    "xvector": (512, 512),
    "raw_gru": (512, 256),
}


@dataclass
class EmbedderConfig:
    features: FeatureConfig
    encoder: Encoder
    channels: int
    size: int


def make_encoder(config: EmbedderConfig) -> nn.Module:
    shape = config.features.mels, config.channels, config.size
    match config.encoder:
        case "ecapa_small":
            return Ecapa(*shape, stride=3, scale=4)
        case "ecapa512" | "ecapa1024":
            return Ecapa(*shape)
        case "resnet34":
            return ResNet34(*shape)
        case "xvector":
            return XVector(*shape)
        case "raw_gru":
            return RawGru(*shape[1:])
    raise ValueError(f"unknown encoder {config.encoder!r}")


class Embedder(nn.Module):
    def __init__(self, config: EmbedderConfig) -> None:
        super().__init__()
        self.config = config
        self.features = None if config.encoder == "raw_gru" else LogMel(config.features)
        self.encoder = make_encoder(config)
        # Cosine scores want centred embeddings. This learns the centre in passing, and keeps it with the weights.
        self.centre = BatchNorm(config.size, affine=False)

    def forward(self, audio: Tensor, lengths: Tensor | None = None, masks: MaskConfig | None = None) -> Tensor:
        """`[B, S]` to float32 `[B, size]`, not yet of unit length."""
        x = audio
        if self.features is not None:
            x, lengths = self.features(audio, lengths)
            x = x if masks is None else mask_features(x, lengths, masks)
        x = self.encoder(x, lengths).float()
        if self.training:
            # A batch of silence has no variance, so each BatchNorm would multiply its gradient by 300, to no purpose.
            x = torch.where((x - x[:1]).abs().amax() > 1e-4, x, x.detach())
        return self.centre(x)

    def attention(self, audio: Tensor) -> Tensor | None:
        """The pooling's weights `[B, T, C]` for unpadded clips, if the encoder has any."""
        if self.features is None or not isinstance(self.encoder, Ecapa):
            return None
        return self.encoder.pool.scores(*self.encoder.frames(*self.features(audio))).softmax(1)
