"""CTC, and the losses that go with it. Log-probabilities are `[B, T, outputs]`; each loss is per clip, `[B]`."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from voxtrain.models.layers import frame_mask


@dataclass
class LossConfig:
    """The loss. By default it is plain CTC.

    Args:
        focal_gamma: Above 0, clips that are already learned weigh less.
        focal_alpha: Weight of the CTC term.
        ace: Weight of aggregation cross-entropy, which counts tokens and ignores their order.
        consistency: Above 0, train on two masked views of each clip, with this weight on their disagreement.
        uda: Weight of the loss on --unlabeled_data.
        uda_warmup: Share of the run over which that weight rises from 0.
        uda_temperature: Under 1, it sharpens the targets that unlabelled audio gets.
    """

    focal_gamma: float = 0.0
    focal_alpha: float = 1.0
    ace: float = 0.0
    consistency: float = 0.0
    uda: float = 0.5
    uda_warmup: float = 0.5
    uda_temperature: float = 0.4


def frames_needed(tokens: Sequence[int]) -> int:
    """One for each token, and one for the blank between equal neighbours."""
    return len(tokens) + sum(a == b for a, b in pairwise(tokens))


def ctc_loss(log_probs: Tensor, frames: Sequence[int], tokens: Tensor, counts: Sequence[int], blank: int = 0) -> Tensor:
    """The negative log-likelihood of `[B, L]` tokens. The kernel wants lengths on the host, hence the lists."""
    device = log_probs.device
    if torch.are_deterministic_algorithms_enabled():  # CUDA's backward pass is not
        log_probs, tokens = log_probs.cpu(), tokens.cpu()
    return F.ctc_loss(log_probs.transpose(0, 1), tokens, frames, counts, blank, reduction="none").to(device)  # type: ignore[arg-type]


def focal(losses: Tensor, alpha: float, gamma: float) -> Tensor:
    """α(1 − e^−L)^γ · L (Feng et al. 2019). The floor keeps the gradient finite at L = 0, for γ < 1."""
    return alpha * losses * (-(-losses).expm1()).clamp_min(1e-8) ** gamma if gamma else alpha * losses


def aggregation_cross_entropy(log_probs: Tensor, frames: Tensor, tokens: Tensor, counts: Tensor, blank: int) -> Tensor:
    """−Σₖ (Nₖ/T) · log(meanₜ pₜₖ), where token k occurs Nₖ times and the blank T − L (Xie et al. 2019)."""
    real = log_probs.where(frame_mask(frames, log_probs.shape[1]), -1e30)
    log_means = real.logsumexp(1) - frames.log()[:, None]
    of_tokens = log_means.gather(1, tokens) * frame_mask(counts, tokens.shape[1])[..., 0]
    return -(of_tokens.sum(1) + (frames - counts) * log_means[:, blank]) / frames


def divergence(teacher: Tensor, student: Tensor, frames: Tensor, temperature: float = 1.0) -> Tensor:
    """Σₜ KL(teacherₜ ‖ studentₜ), with the teacher detached and sharpened.

    In UDA (Xie et al. 2020) the teacher heard clean audio. In CR-CTC (Yao et al. 2025) two views teach each other.
    """
    target = (teacher.detach() / temperature).log_softmax(-1)
    each = F.kl_div(student, target, reduction="none", log_target=True).sum(-1, keepdim=True)
    return each.where(frame_mask(frames, student.shape[1]), 0).sum((1, 2))
