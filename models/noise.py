"""Add noise or reverberation to a batch of waveforms, on its device."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class NoiseConfig:
    """Noise and reverberation.

    Args:
        share: Share of the clips that get one or the other, given --noise_data or --rir_data.
        lowest_snr: The strongest noise, as a signal-to-noise ratio in dB.
        highest_snr: The weakest noise.
        minutes: Each process holds a random sample of at most this much noise, and as much of impulse responses.
    """

    share: float = 0.6
    lowest_snr: float = 0.0
    highest_snr: float = 15.0
    minutes: float = 60.0


def _level(audio: Tensor) -> Tensor:
    return audio.norm(dim=1, keepdim=True)


def add_noise(audio: Tensor, noise: Tensor, config: NoiseConfig) -> Tensor:
    """`noise` is one long recording `[S]`, from which each clip takes a random stretch."""
    clips, samples = audio.shape
    noise = noise if len(noise) > samples else noise.repeat(samples // len(noise) + 1)
    stretches = noise.unfold(0, samples, 1)
    chosen = stretches[torch.randint(len(stretches), (clips,), device=audio.device)]
    snr = torch.empty(clips, 1, device=audio.device).uniform_(config.lowest_snr, config.highest_snr)
    return audio + chosen * (10 ** (-snr / 20) * _level(audio) / _level(chosen).clamp_min(1e-4))


def reverberate(audio: Tensor, responses: Tensor) -> Tensor:
    """Convolve each clip with a random one of `responses` `[R, S]`, and keep its length and level."""
    clips, samples = audio.shape
    chosen = responses[torch.randint(len(responses), (clips,), device=audio.device), :samples]  # the rest is too late
    size = -(-(samples + chosen.shape[1]) // 4096) * 4096  # no large prime factor
    wet = torch.fft.irfft(torch.fft.rfft(audio, size) * torch.fft.rfft(chosen, size), size)[:, :samples]
    return wet * (_level(audio) / _level(wet).clamp_min(1e-8))


@dataclass
class Surroundings:
    config: NoiseConfig
    noise: Tensor | None
    responses: Tensor | None

    def __call__(self, audio: Tensor) -> Tensor:
        """Unpadded `[B, S]`. How many clips are changed is drawn on the host, so the device is never asked."""
        changed = int(self.config.share * len(audio) + torch.rand(()))
        if not changed or (self.noise is None and self.responses is None):
            return audio
        noisy = 0 if self.noise is None else changed if self.responses is None else int(changed / 2 + torch.rand(()))
        order, audio = torch.randperm(len(audio), device=audio.device), audio.clone()
        if self.noise is not None and noisy:
            audio[order[:noisy]] = add_noise(audio[order[:noisy]], self.noise, self.config)
        if self.responses is not None and changed > noisy:
            audio[order[noisy:changed]] = reverberate(audio[order[noisy:changed]], self.responses)
        return audio
