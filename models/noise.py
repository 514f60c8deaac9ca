"""Add reverberation, other voices and noise to a batch of waveforms, on its device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

BABBLE_SNR = 10.0, 20.0  # dB


@dataclass
class NoiseConfig:
    """Reverberation, other voices and noise. Each falls on its own random share of the clips.

    Args:
        share: Share of the clips that get noise, given --noise_data.
        room_share: Share that get reverberation, given --rir_data or synthetic rooms.
        babble_share: Share behind which a random stretch of the batch's speech is heard, 10 to 20 dB down.
        synthetic_rooms: Impulse responses to make up. Each is as likely to be drawn as one of --rir_data.
        lowest_snr: The strongest noise, as a signal-to-noise ratio in dB.
        highest_snr: The weakest noise.
        minutes: Each process holds a random sample of at most this much noise, and as much of impulse responses.
    """

    share: float = 0.4
    room_share: float = 0.3
    babble_share: float = 0.0
    synthetic_rooms: int = 0
    lowest_snr: float = 0.0
    highest_snr: float = 15.0
    minutes: float = 60.0


def _level(audio: Tensor) -> Tensor:
    return audio.norm(dim=1, keepdim=True)


def add_noise(audio: Tensor, noise: Tensor, lowest_snr: float, highest_snr: float) -> Tensor:
    """`noise` is one long recording `[S]`, from which each clip takes a random stretch."""
    clips, samples = audio.shape
    noise = noise if len(noise) > samples else noise.repeat(samples // len(noise) + 1)
    stretches = noise.unfold(0, samples, 1)
    chosen = stretches[torch.randint(len(stretches), (clips,), device=audio.device)]
    snr = torch.empty(clips, 1, device=audio.device).uniform_(lowest_snr, highest_snr)
    return audio + chosen * (10 ** (-snr / 20) * _level(audio) / _level(chosen).clamp_min(1e-4))


def synthetic_room(rate: int, generator: torch.Generator) -> Tensor:
    """A direct sound, then noise that falls by 60 dB in 0.1 to 0.7 s and has -15 to 5 dB of its energy."""
    decay, energy = torch.rand(2, generator=generator)
    time = torch.arange(rate // 2) / rate
    tail = torch.randn(len(time), generator=generator) * 1e-3 ** (time / (0.1 + 0.6 * decay))
    return torch.cat([torch.ones(1), tail * (10 ** (energy - 0.75) / tail.norm())])


def reverberate(audio: Tensor, responses: Tensor) -> Tensor:
    """Convolve each clip with a random one of `responses` `[R, S]`, and keep its length and level."""
    clips, samples = audio.shape
    chosen = responses[torch.randint(len(responses), (clips,), device=audio.device), :samples]  # the rest is too late
    size = -(-(samples + chosen.shape[1]) // 4096) * 4096  # no large prime factor
    wet = torch.fft.irfft(torch.fft.rfft(audio, size) * torch.fft.rfft(chosen, size), size)[:, :samples]
    return wet * (_level(audio) / _level(wet).clamp_min(1e-8))


def _on_a_share(audio: Tensor, share: float, change: Callable[[Tensor], Tensor]) -> Tensor:
    """How many clips are changed is drawn on the host, so the device is never asked."""
    if not share or not (count := int(share * len(audio) + torch.rand(()))):
        return audio
    chosen = torch.randperm(len(audio), device=audio.device)[:count]
    return audio.index_copy(0, chosen, change(audio.index_select(0, chosen)))


@dataclass
class Surroundings:
    config: NoiseConfig
    noise: Tensor | None
    responses: Tensor | None

    def __call__(self, audio: Tensor) -> Tensor:
        """Unpadded `[B, S]`."""
        config, noise, responses, voices = self.config, self.noise, self.responses, audio.flatten()
        if responses is not None:
            audio = _on_a_share(audio, config.room_share, lambda x: reverberate(x, responses))
        audio = _on_a_share(audio, config.babble_share, lambda x: add_noise(x, voices, *BABBLE_SNR))
        if noise is not None:
            ratios = config.lowest_snr, config.highest_snr
            audio = _on_a_share(audio, config.share, lambda x: add_noise(x, noise, *ratios))
        return audio
