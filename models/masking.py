"""SpecAugment (Park et al. 2019) and cut-out, batched on the device."""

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
        patches: Cut-outs: rectangles of a few bands and frames.
        patch_bands: Most mel bands that one covers.
        patch_width: Most frames that one covers.
        colour: Spread of a random smooth curve added to the bands, as another microphone would; 1 is 4.3 dB.
        warp: Spread, in bands, of a random smooth shift of the bands, as another throat would make.
    """

    bands: int = 2
    band_width: int = 15
    spans: int = 2
    span_width: int = 55
    span_share: float = 0.1
    patches: int = 0
    patch_bands: int = 20
    patch_width: int = 30
    colour: float = 0.0
    warp: float = 0.0


def _stripes(size: int, extent: Tensor, count: int, widest: Tensor) -> Tensor:
    """`[B, count, size]`, true inside random stripes that lie within each clip's `extent`."""
    width, start = torch.rand(2, len(extent), count, 1, device=extent.device)
    width = (width * (widest.minimum(extent).floor()[:, None, None] + 1)).floor()
    start = (start * (extent[:, None, None] - width + 1)).floor()
    position = torch.arange(size, device=extent.device)
    return (position >= start) & (position < start + width)


def _warped(x: Tensor, spread: Tensor) -> Tensor:
    """Each band is read from a little above or below. The lowest and the highest stay where they are."""
    bands = torch.arange(x.shape[2], device=x.device)
    angles, (slow, fast) = torch.pi * bands / (len(bands) - 1), torch.randn(2, len(x), 1, device=x.device)
    sources = (bands + spread[:, None] * (slow * angles.sin() + fast * (2 * angles).sin() / 2)).clamp(0, len(bands) - 1)
    with torch.autocast(x.device.type, enabled=False):
        return x.float() @ (1 - (bands[:, None] - sources[:, None]).abs()).clamp_min(0)


def mask_features(x: Tensor, lengths: Tensor | None, config: MaskConfig, strength: Tensor | None = None) -> Tensor:
    """Zero random stripes of `[B, T, mels]`. Unlike torchaudio's masks, these never fall on the padding.

    `strength` `[B]` scales each clip's widths and spreads.
    """
    clips, frames, mels = x.shape
    ones = torch.ones(clips, device=x.device)
    extent, strength = ones * (frames if lengths is None else lengths), ones if strength is None else strength
    if config.warp:
        x = _warped(x, config.warp * strength)
    if config.colour:
        ripples = torch.arange(1, RIPPLES + 1, device=x.device)[:, None]
        waves = (ripples * torch.linspace(0, torch.pi, mels, device=x.device)).cos()
        curves = (torch.randn(clips, RIPPLES, 1, device=x.device) * waves).sum(1, keepdim=True)
        curves = config.colour * (2 / RIPPLES) ** 0.5 * curves * strength[:, None, None]
        x = masked(x + curves, frame_mask(lengths, frames))
    spans = _stripes(frames, extent, config.spans, strength * (extent * config.span_share).clamp_max(config.span_width))
    bands = _stripes(mels, ones * mels, config.bands, strength * config.band_width)
    x = x * (~spans.any(1))[:, :, None].to(x.dtype) * (~bands.any(1))[:, None, :].to(x.dtype)
    if config.patches:
        spans = _stripes(frames, extent, config.patches, strength * config.patch_width)
        bands = _stripes(mels, ones * mels, config.patches, strength * config.patch_bands)
        x = x * (spans.mT.float() @ bands.float() == 0)
    return x
