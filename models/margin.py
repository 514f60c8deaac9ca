"""Speaker classification by plain, additive-margin (Wang et al. 2018) or angular-margin (Deng et al. 2019) softmax."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass
class MarginConfig:
    """The classification loss.

    Args:
        kind: "additive" lowers the target's cosine by the margin, "angular" widens its angle, "plain" has none.
        margin: The margin at its full size.
        scale: What the cosines are multiplied by.
        rise_start: Share of the run before which there is no margin.
        rise_end: Share of the run at which the margin reaches its full size.
        sub_centres: Weight vectors of each speaker, of which the nearest counts. They absorb mislabelled clips.
        top_k: Inter-top-k: how many of the nearest wrong speakers get a penalty.
        top_k_margin: That penalty, which rises with the margin.
    """

    kind: Literal["plain", "additive", "angular"] = "angular"
    margin: float = 0.2
    scale: float = 32.0
    rise_start: float = 0.0
    rise_end: float = 0.0
    sub_centres: int = 1
    top_k: int = 0
    top_k_margin: float = 0.06

    def strength(self, progress: float) -> float:
        """The share of the full margin that applies at this share of the run."""
        if progress >= max(self.rise_start, self.rise_end):
            return 1.0
        return max(0.0, progress - self.rise_start) / max(self.rise_end - self.rise_start, 1e-9)


def _turned(cosine: Tensor, angle: Tensor) -> Tensor:
    """cos(θ + angle), without the arc cosine and with a finite slope at cos θ = ±1."""
    return cosine * angle.cos() - (1 - cosine.square()).clamp_min(1e-6).sqrt() * angle.sin()


class MarginSoftmax(nn.Module):
    def __init__(self, config: MarginConfig, classes: int, size: int) -> None:
        super().__init__()
        self.config = config
        self.weight = nn.Parameter(torch.randn(classes, config.sub_centres, size) * size**-0.5)

    def forward(self, embeddings: Tensor, labels: Tensor, strength: Tensor) -> tuple[Tensor, Tensor]:
        """Each clip's loss, and whether its class scored highest before any margin. Both are `[B]`."""
        config, weight = self.config, self.weight.float()
        with torch.autocast(embeddings.device.type, enabled=False):
            if config.kind != "plain":
                embeddings, weight = F.normalize(embeddings, dim=-1), F.normalize(weight, dim=-1)
            scores = embeddings @ weight.flatten(0, 1).T
            if config.sub_centres > 1:
                scores = scores.unflatten(1, (-1, config.sub_centres)).amax(-1)
            logits = scores if config.kind == "plain" else config.scale * self._with_margins(scores, labels, strength)
            return F.cross_entropy(logits, labels, reduction="none"), scores.argmax(-1) == labels

    def _with_margins(self, cosines: Tensor, labels: Tensor, strength: Tensor) -> Tensor:
        config, angular, labels = self.config, self.config.kind == "angular", labels[:, None]
        if top_k := min(config.top_k, cosines.shape[1] - 1):
            rivals = cosines.detach().scatter(1, labels, -2.0).topk(top_k).indices
            near, penalty = cosines.gather(1, rivals), config.top_k_margin * strength
            cosines = cosines.scatter(1, rivals, _turned(near, -penalty) if angular else near + penalty)
        target, margin = cosines.gather(1, labels), config.margin * strength
        if not angular:
            return cosines.scatter(1, labels, target - margin)
        # Past θ = π - m the cosine would rise again, so a straight line carries on from there.
        beyond = target + margin.cos() - 1
        return cosines.scatter(1, labels, torch.where(target > -margin.cos(), _turned(target, margin), beyond))
