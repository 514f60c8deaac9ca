"""The mel spectrograms that speech is synthesised in, and Griffin-Lim back to audio. The defaults are SpeechT5's."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchaudio.functional import griffinlim, melscale_fbanks

from voxtrain.models.features import AudioConfig, Count


@dataclass
class MelConfig(AudioConfig):
    """Mel spectrograms: log10 of Slaney-filtered magnitudes.

    Args:
        mels: Mel bands.
        fft: Samples in a frame's Hann window.
        hop: Samples between frames.
        fmin: Where the lowest band starts, in Hz.
        fmax: Where the highest band ends.
    """

    mels: int = 80
    fft: int = 1024
    hop: int = 256
    fmin: float = 80.0
    fmax: float = 7600.0

    def frames(self, samples: Count) -> Count:
        return samples // self.hop + 1


class Mels(nn.Module):
    window: Tensor
    filters: Tensor

    def __init__(self, config: MelConfig) -> None:
        super().__init__()
        self.config = config
        bins, rate = config.fft // 2 + 1, config.sample_rate
        filters = melscale_fbanks(bins, config.fmin, config.fmax, config.mels, rate, "slaney", "slaney")
        self.register_buffer("window", torch.hann_window(config.fft), False)
        self.register_buffer("filters", filters, False)

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, S]` to float32 `[B, T, mels]` and its lengths. What lies past those is meaningless."""
        config, last = self.config, lengths[:, None] - 1
        with torch.autocast(audio.device.type, enabled=False):
            # Each clip is mirrored at its own end, not at the batch's.
            at = torch.arange(-(config.fft // 2), audio.shape[1] + (config.fft + 1) // 2, device=audio.device).abs()
            frames = audio.gather(1, (last - (last - at).abs()).clamp_min(0)).unfold(1, config.fft, config.hop)
            real, imaginary = torch.view_as_real(torch.fft.rfft(frames * self.window)).unbind(-1)
            magnitudes = (real * real).addcmul_(imaginary, imaginary).sqrt_()
            return (magnitudes @ self.filters).clamp_min(1e-10).log10(), config.frames(lengths)

    def griffin_lim(self, mels: Tensor, iterations: int = 32) -> Tensor:
        """One clip's `[T, mels]` to `[T * hop]` samples. It starts from a fixed phase, so it always gives the same."""
        config, target = self.config, 10**mels
        magnitudes = (target @ torch.linalg.pinv(self.filters)).clamp_min(0)
        # The transform mirrors its ends, so it needs some frames to mirror.
        padded = nn.functional.pad(magnitudes, (0, 0, 0, config.fft // config.hop + 1)).T
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            window, shape = self.window.cpu(), (config.fft, config.hop, config.fft)
            audio = griffinlim(padded.cpu(), window, *shape, 1.0, iterations, 0.99, None, True)
        return audio[: len(mels) * config.hop]
