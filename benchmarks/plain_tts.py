"""The BDP-VAE with `torch.nn` modules in place of ours, and its paths found a frame at a time. It ignores padding."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.models import bdp_vae, blocks, layers
from voxtrain.models.paths import Paths


class LoopPaths(Paths):
    """The recursions as the paper states them, in PyTorch, with autograd for their gradients."""

    @torch.compiler.disable  # unrolled, the loops would be a graph of thousands of steps
    def __init__(self, weights: Tensor, frames: Tensor, tokens: Tensor) -> None:
        self.weights, self.advances, (first, *rows) = weights, [], weights.unbind(1)
        mu = F.pad(first[:, :1], (0, first.shape[1] - 1), value=-1e9)
        for row in rows:
            sources = torch.stack([mu, F.pad(mu[:, :-1], (1, 0), value=-1e9)])
            self.advances.append(sources.softmax(0)[1])
            mu = row + sources.logsumexp(0)
        gammas = [F.one_hot(tokens - 1, mu.shape[1]).float()]
        for advance in reversed(self.advances):
            gammas.append(gammas[-1] * (1 - advance) + F.pad((gammas[-1] * advance)[:, 1:], (0, 1)))
        self.tokens, self.log_z, self.marginals = tokens, mu[:, -1], torch.stack(gammas[::-1], 1)

    @torch.compiler.disable
    def sample(self, generator: torch.Generator | None = None) -> Tensor:
        path = [self.tokens[:, None] - 1]
        for advance in reversed(self.advances):
            path.append(path[-1] - advance.detach().gather(1, path[-1]).bernoulli().long())
        return F.one_hot(torch.cat(path[::-1], 1), self.weights.shape[2]).float()


class _Conv(nn.Conv1d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.mT).mT


class _BatchNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return super().forward(x.mT).mT


def made_plain(model: bdp_vae.BdpVae) -> bdp_vae.BdpVae:
    """It changes the paths and the attention of every voice in this process."""
    plain = {layers.Conv: _Conv, layers.BatchNorm: _BatchNorm, layers.Linear: nn.Linear, layers.Dropout: nn.Dropout}
    for module in model.modules():
        module.__class__ = plain.get(type(module), type(module))
    bdp_vae.Paths = LoopPaths  # type: ignore[misc]
    blocks.attend = F.scaled_dot_product_attention  # type: ignore[assignment]
    return model
