"""A CTC recogniser: waveforms to log-probabilities, its loss, and greedy decoding. The blank has id 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.models.features import Count, FeatureConfig, LogMel
from voxtrain.models.masking import MaskConfig, mask_features
from voxtrain.models.quartznet import Layout, QuartzNet


@dataclass
class CtcConfig:
    features: FeatureConfig
    layout: Layout
    outputs: int

    def frames(self, samples: Count) -> Count:
        return self.layout.frames(self.features.frames(samples))


class CtcModel(nn.Module):
    def __init__(self, config: CtcConfig) -> None:
        super().__init__()
        self.config = config
        self.features = LogMel(config.features)
        self.encoder = QuartzNet(config.layout, config.features.mels, config.outputs)

    def forward(self, audio: Tensor, lengths: Tensor, masks: MaskConfig | None = None) -> tuple[Tensor, Tensor]:
        """`[B, S]` to float32 log-probabilities `[B, T, outputs]` and their lengths."""
        x, frames = self.features(audio, lengths)
        if masks is not None:
            x = mask_features(x, frames, masks)
        logits, frames = self.encoder(x, frames)
        return logits.float().log_softmax(-1), frames


def frames_needed(tokens: Sequence[int]) -> int:
    """One for each token, and one for the blank between equal neighbours."""
    return len(tokens) + sum(a == b for a, b in pairwise(tokens))


def ctc_loss(log_probs: Tensor, frames: Sequence[int], tokens: Tensor, token_counts: Sequence[int]) -> Tensor:
    """Each clip's negative log-likelihood, `[B]`. The kernel wants lengths on the host, hence the lists."""
    device = log_probs.device
    if torch.are_deterministic_algorithms_enabled():  # CUDA's backward pass is not
        log_probs, tokens = log_probs.cpu(), tokens.cpu()
    return F.ctc_loss(log_probs.transpose(0, 1), tokens, frames, token_counts, reduction="none").to(device)  # type: ignore[arg-type]


def greedy_decode(log_probs: Tensor, frames: Tensor) -> list[list[int]]:
    """The likeliest token of each frame, with repeats merged and blanks dropped."""
    paths = (
        path[:length].unique_consecutive()
        for path, length in zip(log_probs.argmax(-1).cpu(), frames.tolist(), strict=True)
    )
    return [path[path != 0].tolist() for path in paths]
