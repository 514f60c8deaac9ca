"""Log-mel features, batched on the device."""

from dataclasses import dataclass
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from voxtrain.models.layers import convolve, frame_mask, masked, moments

Count = TypeVar("Count", int, Tensor)


@dataclass
class AudioConfig:
    """What every kind of features has.

    Args:
        sample_rate: Rate in Hz to which all audio is converted.
    """

    sample_rate: int = 16_000


@dataclass
class FeatureConfig(AudioConfig):
    """Log-mel features.

    Args:
        mels: Mel bands.
        window_ms: Length of the Hann window.
        hop_ms: Time between frames.
        normalize: What to remove from a clip: each band's mean and spread, each band's mean, its level, or nothing.
    """

    mels: int = 64
    window_ms: float = 20.0
    hop_ms: float = 10.0
    normalize: Literal["mean_std", "mean", "level", "none"] = "mean_std"

    @property
    def hop(self) -> int:
        return round(self.sample_rate * self.hop_ms / 1000)

    def frames(self, samples: Count) -> Count:
        return samples // self.hop + 1


class LogMel(nn.Module):
    """Waveforms `[B, S]`, zero past their lengths, to `[B, T, mels]` in float32, zero past theirs."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: FeatureConfig) -> None:
        super().__init__()
        self.config = config
        width = round(config.sample_rate * config.window_ms / 1000)
        self.fft = 1 << (width - 1).bit_length()
        left = (self.fft - width) // 2
        self.register_buffer("window", F.pad(torch.hann_window(width), (left, self.fft - width - left)), False)
        rate = config.sample_rate
        filters = melscale_fbanks(self.fft // 2 + 1, 0.0, rate / 2, config.mels, rate, mel_scale="slaney")
        # With each bin doubled, one product both adds re² to im² and applies the filters.
        self.register_buffer("filters", filters.repeat_interleave(2, dim=0).T.contiguous()[..., None], False)

    def forward(self, audio: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        with torch.autocast(audio.device.type, enabled=False):
            # The edges see zeros, not a reflection, so that a clip ends the same way alone and in a padded batch.
            frames = F.pad(audio.float(), (self.fft // 2, self.fft // 2)).unfold(1, self.fft, self.config.hop)
            spectrum = torch.view_as_real(torch.fft.rfft(frames * self.window)).flatten(2)
            x = convolve(spectrum.square_(), self.filters, None).add_(1e-6).log_()
            lengths = None if lengths is None else self.config.frames(lengths)
            mask = frame_mask(lengths, x.shape[1])
            if self.config.normalize != "none":
                mean, var = moments(x, mask)
                x = x - (mean.mean(-1, keepdim=True) if self.config.normalize == "level" else mean)
                x = x * (var + 1e-3).rsqrt() if self.config.normalize == "mean_std" else x
            return masked(x, mask), lengths
