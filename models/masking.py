"""SpecAugment (Park et al. 2019), batched on the device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from voxtrain.models.layers import frame_mask, masked

RIPPLES = 6  # cosines in a colouring curve


@dataclass
class MaskConfig:
    """Masks over the features, drawn anew for each clip.

    Args:
        bands: Frequency masks.
        band_width: Most mel bands that one covers.
        spans: Time masks.
        span_width: Most frames that one covers.
        span_share: Largest share of a clip that one time mask covers.
        colour: Spread of a random smooth curve added to the bands, as another microphone would; 1 is 4.3 dB.
    """

    bands: int = 2
    band_width: int = 15
    spans: int = 2
    span_width: int = 55
    span_share: float = 0.1
    colour: float = 0.0


def _outside_stripes(size: int, extent: Tensor, count: int, widest: Tensor) -> Tensor:
    """`[B, size]`, false inside `count` random stripes that lie within each clip's `extent`."""
    width, start = torch.rand(2, len(extent), count, 1, device=extent.device)
    width = (width * (widest.minimum(extent).floor()[:, None, None] + 1)).floor()
    start = (start * (extent[:, None, None] - width + 1)).floor()
    position = torch.arange(size, device=extent.device)
    return ((position < start) | (position >= start + width)).all(1)


def mask_features(x: Tensor, lengths: Tensor | None, config: MaskConfig) -> Tensor:
    """Zero random stripes of `[B, T, mels]`. Unlike torchaudio's masks, these never fall on the padding."""
    clips, frames, mels = x.shape
    ones = torch.ones(clips, device=x.device)
    extent = ones * (frames if lengths is None else lengths)
    if config.colour:
        waves = (
            torch.arange(1, RIPPLES + 1, device=x.device)[:, None] * torch.linspace(0, torch.pi, mels, device=x.device)
        ).cos()
        curves = (torch.randn(clips, RIPPLES, 1, device=x.device) * waves).sum(1, keepdim=True)
        x = masked(x + config.colour * (2 / RIPPLES) ** 0.5 * curves, frame_mask(lengths, frames))
    in_time = _outside_stripes(frames, extent, config.spans, (extent * config.span_share).clamp_max(config.span_width))
    in_frequency = _outside_stripes(mels, ones * mels, config.bands, ones * config.band_width)
    return x * in_time[:, :, None].to(x.dtype) * in_frequency[:, None, :].to(x.dtype)
