"""The generalised end-to-end loss (Wan et al. 2018)."""

import math
from typing import Any, Literal

import torch
import torch.distributed as distributed
import torch.nn.functional as F
from torch import Tensor, nn

Form = Literal["softmax", "contrast"]


class _FromAllProcesses(torch.autograd.Function):
    """`[N, ...]` to `[processes * N, ...]`. Every process's loss sends its gradient back to the rows' owner."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        parts = [torch.empty_like(x) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, x.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:  # type: ignore[override]
        grad = grad.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(grad)
        return grad.chunk(distributed.get_world_size())[distributed.get_rank()]


class Ge2eLoss(nn.Module):
    """Scores are `w * cos + b`, and w is a softplus, so no step can take it below zero."""

    def __init__(self, form: Form, speakers: int, w: float = 10.0, b: float = -5.0) -> None:
        """`speakers` is the most that one process's batch holds."""
        super().__init__()
        self.form, self.speakers = form, speakers
        self.raw_w, self.b = nn.Parameter(torch.tensor(math.log(math.expm1(w)))), nn.Parameter(torch.tensor(b))

    @property
    def w(self) -> Tensor:
        return F.softplus(self.raw_w)

    def forward(self, embeddings: Tensor, labels: Tensor, share: bool = False) -> tuple[Tensor, Tensor]:
        """Each clip's loss, and whether its own centroid is the nearest. Both are `[B]`.

        Clips with the same label must be neighbours. With `share`, other processes' speakers are negatives too.
        """
        with torch.autocast(embeddings.device.type, enabled=False):
            embeddings = F.normalize(embeddings, dim=-1)
            slots = F.pad((labels[1:] != labels[:-1]).cumsum(0), (1, 0))
            member = slots == torch.arange(self.speakers, device=labels.device)[:, None]  # [N, B]
            sums = member.to(embeddings.dtype) @ embeddings  # cosines do not need them divided
            owners = torch.where(member, labels, -1).amax(1)  # -1 in a slot that unreadable clips left empty
            own = F.cosine_similarity(embeddings, member.T.to(sums.dtype) @ sums - embeddings)  # equations 8 and 9
            if share:
                sums, owners = _FromAllProcesses.apply(sums), _FromAllProcesses.apply(owners)
            positive = self.w * own + self.b
            negatives = self.w * (embeddings @ F.normalize(sums, dim=-1).T) + self.b
            negatives = negatives.masked_fill((owners == labels[:, None]) | (owners < 0), -1e4)
            if self.form == "softmax":
                loss = torch.cat([positive[:, None], negatives], 1).logsumexp(1) - positive  # equation 6
            else:
                loss = 1 - positive.sigmoid() + negatives.amax(1).sigmoid()  # equation 7
            has_company = member.sum(1)[slots] > 1
            return loss * has_company, positive > negatives.amax(1)
