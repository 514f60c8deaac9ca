"""BDP-VAE (Niu et al. 2024): text-to-speech whose latent variable is the alignment of T frames to N tokens.

The prior over paths is a band around the predicted durations. The posterior adds to it each frame's log-likelihood
under its token's Gaussian, which alone would make it exact, and a learned convolutional score. Both are `Paths`, so
their KL has a closed form. Mels are standardised inside, and raw log10 outside.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.distributed as distributed
import torch.nn.functional as F
from torch import Tensor, nn
from torchaudio.functional import create_dct

from voxtrain.models.blocks import Kind, PostNet, Stack
from voxtrain.models.layers import Conv, frame_mask, masked, moments
from voxtrain.models.mels import MelConfig, Mels
from voxtrain.models.paths import Paths

Estimator = Literal["marginals", "reinforce"]
STRESSES = 3  # a token is `symbol * STRESSES + stress`
QUIETEST = -5.0  # log10; digital silence would otherwise be a far outlier
CEPSTRA = 16  # that the tokens' Gaussians are over
FLAT_START_ROUNDS, FLAT_START_SLACK = 16, 500
BASELINE_MEMORY = 0.95
REINFORCE_WEIGHT = 0.002  # at 1, its noise drowns every other gradient, and the voice never learns to speak


@dataclass
class NetworkConfig:
    """The network.

    Args:
        blocks: What the text encoder and the decoder are made of.
        width: Their channels.
        kernel: Their convolutions' length, an odd number.
        encoder_layers: Blocks of the text encoder.
        decoder_layers: Blocks of the decoder.
        encoder_dropout: Dropout in the text encoder and the duration predictor.
        decoder_dropout: Dropout in the decoder.
        postnet_width: Channels of the post-net.
        postnet_layers: Its convolutions, at least 2.
        sharpness: α, the weight of the audio's evidence in the posterior over paths.
    """

    blocks: Kind = "convolution"
    width: int = 192
    kernel: int = 7
    encoder_layers: int = 3
    decoder_layers: int = 5
    encoder_dropout: float = 0.2
    decoder_dropout: float = 0.0
    postnet_width: int = 96
    postnet_layers: int = 2
    sharpness: float = 1.0


@dataclass
class VaeConfig:
    features: MelConfig
    network: NetworkConfig
    symbols: int
    speakers: int


class Text(NamedTuple):
    """What the encoder makes of a batch of tokens."""

    hidden: Tensor  # [B, N, C]
    means: Tensor  # [B, N, CEPSTRA] of the tokens' Gaussians
    counts: Tensor  # [B]
    log_durations: Tensor  # [B, N] in frames: the mean of a log-normal
    log_spreads: Tensor  # [B, N] and the log of its deviation
    log_slack: Tensor  # [B, N] how loosely the prior holds a token to its predicted place
    log_length: Tensor  # [B] in frames

    @property
    def mask(self) -> Tensor:
        return torch.arange(self.hidden.shape[1], device=self.counts.device) < self.counts[:, None]


class BdpVae(nn.Module):
    cosines: Tensor
    mel_mean: Tensor
    mel_spread: Tensor
    baseline: Tensor

    def __init__(self, config: VaeConfig) -> None:
        super().__init__()
        self.config, net, mels = config, config.network, config.features.mels
        self.mels = Mels(config.features)
        self.symbols, self.stresses = nn.Embedding(config.symbols, net.width), nn.Embedding(STRESSES, net.width)
        # A plain table: a mean that knew its neighbours could stand in for them, and the alignment would drift.
        self.means = nn.Embedding(config.symbols, min(CEPSTRA, mels))
        self.speakers = nn.Embedding(config.speakers, net.width)
        self.encoder = Stack(net.blocks, net.encoder_layers, net.width, net.kernel, net.encoder_dropout)
        self.timing = Stack("convolution", 1, net.width, 5, net.encoder_dropout)
        self.listen = nn.ModuleList([Conv(mels, mels, 3, bias=True), Conv(mels, mels // 2, 3, bias=True)])
        self.position = nn.Linear(4, net.width)
        self.decoder = Stack(net.blocks, net.decoder_layers, net.width, net.kernel, net.decoder_dropout)
        self.postnet = PostNet(mels, net.postnet_width, net.postnet_layers)
        outputs = {"matches": mels // 2, "timing": 4, "mels": mels}
        self.head = nn.ModuleDict({name: nn.Linear(net.width, size) for name, size in outputs.items()})
        # So that the first alignments come from the Gaussians and an even prior, and not from noise.
        for parameter in [*self.head.parameters(), self.means.weight, self.stresses.weight]:
            nn.init.zeros_(parameter)
        # Speakers start far apart, so the layers above can tell them apart long before each has had many updates.
        self.speakers.weight.data -= self.speakers.weight.data.mean(0)
        self.register_buffer("cosines", create_dct(min(CEPSTRA, mels), mels, "ortho"), False)
        self.register_buffer("mel_mean", torch.zeros(mels))
        self.register_buffer("mel_spread", torch.ones(()))
        self.register_buffer("baseline", torch.zeros(2))  # REINFORCE's: a fading sum of errors, and of frames

    def standard_mels(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        mels, frames = self.mels(audio, lengths)
        mels = (mels.clamp_min(QUIETEST) - self.mel_mean) / self.mel_spread
        return masked(mels, frame_mask(frames, mels.shape[1])), frames

    def raw_mels(self, standard: Tensor) -> Tensor:
        return standard.float() * self.mel_spread + self.mel_mean

    def encode(self, tokens: Tensor, counts: Tensor, speakers: Tensor) -> Text:
        """Speaker -1 is the mean of all."""
        mask = frame_mask(counts, tokens.shape[1])
        hidden = self.encoder(self.symbols(tokens // STRESSES) + self.stresses(tokens % STRESSES), mask)
        voices = torch.where(speakers[:, None] < 0, self.speakers.weight.mean(0), self.speakers(speakers.clamp_min(0)))
        hidden = masked(hidden + voices[:, None], mask)
        durations, spreads, slack, stretch = (
            masked(self.head["timing"](self.timing(hidden.detach(), mask)), mask).float().unbind(-1)
        )
        durations, spreads, slack = durations + 1.5, spreads - 1, slack + 4
        # A sum of medians falls short of the total, so the length has a correction of its own.
        total = masked(durations.detach().exp()[..., None], mask).sum((1, 2))
        return Text(
            hidden,
            self.means(tokens // STRESSES),
            counts,
            durations,
            spreads,
            slack,
            total.log() + stretch.sum(1) / counts,
        )

    def _cepstra(self, mels: Tensor, frames: Tensor) -> Tensor:
        """What the Gaussians are over. In mels, loudness would be all that they saw.

        Standardising within the clip takes out most of the speaker and the microphone.
        """
        mean, variance = moments(cepstra := mels @ self.cosines, frame_mask(frames, mels.shape[1]))
        return (cepstra - mean) * (variance + 1e-3).rsqrt()

    def _likelihood(self, cepstra: Tensor, means: Tensor) -> Tensor:
        alpha, norms = (
            self.config.network.sharpness,
            cepstra.square().sum(-1)[:, :, None] + means.square().sum(-1)[:, None],
        )
        return torch.baddbmm(norms, cepstra, means.mT, beta=-alpha / 2, alpha=alpha)

    @torch.no_grad()
    def flat_start(self, clips: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Set the mel statistics, and fit the Gaussians by EM, from some clips' raw `[T, mels]` and tokens `[N]`.

        Learning the Gaussians by gradient from nothing is too slow: on long clips, the alignment collapses first.
        """
        every = torch.cat([mels for mels, _ in clips]).clamp_min(QUIETEST)
        self.mel_mean, self.mel_spread = every.mean(0), (every - every.mean(0)).std().clamp_min(0.1)
        prepared = []
        for mels, tokens in clips:
            frames, counts = torch.tensor([len(mels)]), torch.tensor([len(tokens)])
            prior = -_distances(torch.ones(1, len(tokens)), frames, len(mels)) / FLAT_START_SLACK
            prepared.append(
                (self._cepstra(mels.clamp_min(QUIETEST)[None], frames), tokens // STRESSES, prior, frames, counts)
            )
        for _ in range(FLAT_START_ROUNDS):
            sums, visits = torch.zeros_like(self.means.weight), torch.ones(self.config.symbols)
            for cepstra, symbols, prior, frames, counts in prepared:
                weights = prior + self._likelihood(cepstra, self.means(symbols[None]))
                marginals = Paths(weights, frames, counts).marginals[0]
                sums.index_add_(0, symbols, marginals.T @ cepstra[0])
                visits.index_add_(0, symbols, marginals.sum(0))
            self.means.weight.copy_(sums / visits[:, None])

    def posterior(self, text: Text, mels: Tensor, frames: Tensor) -> tuple[Paths, Paths, Tensor]:
        """The posterior, the prior, and each frame's weighted log-likelihood under each token `[B, T, N]`."""
        alpha, mask = self.config.network.sharpness, frame_mask(frames, mels.shape[1])
        queries = self.listen[1](masked(self.listen[0](mels).relu(), mask)).float()
        keys = self.head["matches"](text.hidden).float()
        with torch.autocast(mels.device.type, enabled=False):
            likelihood = self._likelihood(self._cepstra(mels, frames), text.means)
            prior = -_distances(text.log_durations.detach().exp() * text.mask, frames, mels.shape[1])
            prior = prior * (-text.log_slack).exp()[:, None]
            weights = torch.baddbmm(prior + likelihood, queries, keys.mT, alpha=alpha / keys.shape[-1])
        return Paths(weights, frames, text.counts), Paths(prior, frames, text.counts), likelihood

    def decode(self, text: Text, path: Tensor, frames: Tensor, soft: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Standardised mels before and after the post-net. Gradients meant for the path go to `soft`."""
        mask, durations = frame_mask(frames, path.shape[1]), path.sum(1)
        token, time = path.argmax(-1), torch.arange(path.shape[1], device=path.device)
        length = durations.gather(1, token).clamp_min(1)
        since = (time + 0.5 - (durations.cumsum(1) - durations).gather(1, token)).minimum(length)
        place = torch.stack(
            [2 * since / length - 1, length.log() - 1.5, (-since / 2).exp(), ((since - length) / 2).exp()], -1
        )
        x = (path if soft is None else path + (soft - soft.detach())) @ text.hidden + self.position(place)
        rough = masked(self.head["mels"](self.decoder(x, mask)), mask)
        return rough, self.postnet(rough, mask)

    def forward(
        self,
        audio: Tensor,
        lengths: Tensor,
        tokens: Tensor,
        counts: Tensor,
        speakers: Tensor,
        beta: Tensor,
        estimator: Estimator,
    ) -> dict[str, Tensor]:
        """The loss and its terms, summed over frames. The terms on mels are means over the bands."""
        mels, frames = self.standard_mels(audio, lengths)
        text, bands = self.encode(tokens, counts, speakers), mels.shape[-1]
        posterior, prior, likelihood = self.posterior(text, mels, frames)
        path, marginals = posterior.sample(), posterior.marginals
        decoded = self.decode(text, path, frames, marginals if estimator == "marginals" else None)
        rough, fine = ((guess.float() - mels).abs().sum((1, 2)) / bands for guess in decoded)

        misses = (marginals.detach().sum(1).clamp_min(1).log() - text.log_durations).square() * text.mask
        surprise = (misses.detach() * (-2 * text.log_spreads).exp() / 2 + text.log_spreads) * text.mask
        terms = {
            "mel": rough.sum(),
            "mel_postnet": fine.sum(),
            "alignment": -(marginals * likelihood).sum() / bands,
            "kl": posterior.kl(prior).sum() / bands,
            "duration": misses.sum(),
            "length": (frames * (text.log_length - frames.log()).square()).sum(),
        }
        # These two only carry gradients: their values say nothing of how training goes.
        silent = surprise.sum()
        if estimator == "reinforce":
            baselines = frames * self._mean_error(rough + fine, frames)
            silent = silent + REINFORCE_WEIGHT * reinforce(rough + fine, posterior.log_prob(path), baselines)
        loss = sum(value * (beta if name == "kl" else 1) for name, value in terms.items())
        return {"loss": loss + (silent - silent.detach()), **terms}

    @torch.no_grad()
    def _mean_error(self, errors: Tensor, frames: Tensor) -> Tensor:
        """A frame's error in earlier batches, which keeps the estimate unbiased. Then takes in this batch."""
        batch = torch.stack([errors.sum(), frames.sum()])
        if distributed.is_initialized():
            distributed.all_reduce(batch)
        error, count = torch.where(self.baseline[1] > 0, self.baseline, batch)
        self.baseline.lerp_(batch, 1 - BASELINE_MEMORY)
        return error / count

    def synthesize(self, text: Text, speed: float | Tensor = 1.0, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Raw mels and their lengths. `noise` `[B, N]` moves each duration by that many of its deviations."""
        usual = text.log_durations.exp() * text.mask
        durations = usual if noise is None else usual * (noise * text.log_spreads.exp()).exp()
        length = text.log_length.exp() * durations.sum(1) / usual.sum(1)
        frames = (length.minimum(100.0 * text.counts) / speed).round().long().maximum(text.counts)
        # Each token gets one frame, and the rest are shared out by how much longer than that it wants to be.
        wishes = ((durations * (frames / durations.sum(1))[:, None] - 1).clamp_min(1e-6) * text.mask).cumsum(1)
        ends = ((frames - text.counts)[:, None] * wishes / wishes[:, -1:]).round() + text.mask.cumsum(1)
        longest = frames.max().item()
        if torch.compiler.is_exporting():
            torch._check(longest >= 2)
        time = torch.arange(longest, device=frames.device)[:, None]
        path = (time < ends[:, None]) & (time >= F.pad(ends[:, :-1], (1, 0))[:, None])
        return self.raw_mels(self.decode(text, path.float(), frames)[1]), frames


def reinforce(costs: Tensor, log_probs: Tensor, baselines: Tensor) -> Tensor:
    """Its gradient estimates that of the expected cost: descent makes paths that cost more than usual less likely."""
    return ((costs - baselines).detach() * log_probs).sum()


def _distances(durations: Tensor, frames: Tensor, rows: int) -> Tensor:
    """`[B, rows, N]`: how far each frame lies outside each token, once `durations` are scaled to fill `frames`."""
    durations = durations * (frames / durations.sum(1))[:, None]
    time = torch.arange(rows, device=durations.device)[:, None] + 0.5
    return F.relu((time - (durations.cumsum(1) - durations / 2)[:, None]).abs() - durations[:, None] / 2)
