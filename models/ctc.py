"""CTC recognisers: waveforms to log-probabilities."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from voxtrain.models.conformer import ConformerLayout, FastConformer
from voxtrain.models.features import FeatureConfig, LogMel
from voxtrain.models.masking import MaskConfig, mask_features
from voxtrain.models.quartznet import Layout, QuartzNet


class Acoustic(nn.Module):
    """What training and decoding need of a network. Padding must change nothing in a clip's output."""

    sample_rate: int
    hop: int  # samples between output frames
    frozen: tuple[nn.Module, ...] = ()

    def frames(self, samples: int) -> int:
        """Output frames of a clip."""
        raise NotImplementedError

    def represent(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, S]` to the `[B, T, C]` that masks are laid over, and its lengths."""
        raise NotImplementedError

    def classify(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """That to logits, and their lengths."""
        raise NotImplementedError

    def stages(self) -> list[list[nn.Module]]:
        """From the input up: what lies below the first block, then each block, and last the output layer alone."""
        raise NotImplementedError

    def forward(
        self, audio: Tensor, lengths: Tensor, masks: MaskConfig | None = None, strength: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Float32 log-probabilities `[B, T, outputs]` and their lengths.

        With `masks`, each number in `strength` `[V]` gives a view of the batch, so that B becomes V × B.
        """
        x, frames = self.represent(audio, lengths)
        if masks is not None:
            if strength is not None:
                x, frames = x.repeat(len(strength), 1, 1), frames.repeat(len(strength))
                strength = strength.repeat_interleave(len(audio))
            x = mask_features(x, frames, masks, strength)
        logits, frames = self.classify(x, frames)
        return logits.float().log_softmax(-1), frames

    def freeze(self, blocks: int) -> None:
        """Fix the lowest `blocks` blocks and all below them, with their running statistics."""
        self.frozen = tuple(module.requires_grad_(False) for stage in self.stages()[: blocks + 1] for module in stage)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    @torch.no_grad()
    def rewire_head(self, sources: list[int | None]) -> None:
        """Give each new output the weights of an old one. Where there is none, it starts out as an unlikely token."""
        (head,) = self.stages()[-1]
        weight, bias = head.get_parameter("weight"), head.get_parameter("bias")
        rows = torch.tensor([len(bias) if source is None else source for source in sources])
        weight.data = torch.cat([weight, weight.mean(0, keepdim=True)])[rows]
        bias.data = torch.cat([bias, bias.min()[None]])[rows]


@dataclass
class CtcConfig:
    features: FeatureConfig
    layout: Layout | ConformerLayout
    outputs: int


class CtcModel(Acoustic):
    """Log-mels into a QuartzNet or a FastConformer."""

    def __init__(self, config: CtcConfig, dropout: float = 0.0) -> None:
        super().__init__()
        self.config, layout, shape = config, config.layout, (config.features.mels, config.outputs, dropout)
        self.sample_rate, self.hop = config.features.sample_rate, config.features.hop * layout.stride
        self.features = LogMel(config.features)
        self.encoder = QuartzNet(layout, *shape) if isinstance(layout, Layout) else FastConformer.new(layout, *shape)

    def frames(self, samples: int) -> int:
        return (self.config.features.frames(samples) - 1) // self.config.layout.stride + 1

    def represent(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.features(audio, lengths)

    def classify(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder(x, lengths)

    def stages(self) -> list[list[nn.Module]]:
        return self.encoder.stages()

    def rewire_head(self, sources: list[int | None]) -> None:
        super().rewire_head(sources)
        self.config.outputs = len(sources)
