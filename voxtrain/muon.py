"""Muon (Jordan et al. 2024): momentum whose matrices are orthogonalised before they are applied.

`torch.optim.Muon` takes only 2-D weights, one at a time, and cannot skip a step without asking the host.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from voxtrain.hardware import native_bf16

MOMENTUM = 0.95
QUINTIC = 3.4445, -4.7750, 2.0315  # the paper's Newton-Schulz coefficients


def is_matrix(parameter: Tensor) -> bool:
    """Whether it mixes channels. Depthwise filters, gains and biases do not."""
    return parameter.ndim > 1 and min(parameter.shape[:2]) >= 16


def orthogonalize(x: Tensor) -> Tensor:
    """Move the singular values of each matrix in `[N, rows, columns]` to about 1."""
    if x.shape[1] > x.shape[2]:
        return orthogonalize(x.mT).mT
    a, b, c = QUINTIC
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(torch.optim.AdamW):
    """Muon for the groups marked `muon`, and AdamW for the rest. Updates have AdamW's size, so one rate serves both."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dtype = torch.bfloat16 if native_bf16() else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in (group for group in self.param_groups if group.get("muon")):
            alike = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    alike[parameter.shape].append(parameter)
            for parameters in alike.values():
                self._step_matrices(parameters, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _step_matrices(self, parameters: list[Any], rate: float, decay: float) -> None:
        grads = torch.stack([parameter.grad for parameter in parameters])
        state = self.state[parameters[0]]  # holds the momentum of all that share its shape
        if not state:
            state.update(step=grads.new_zeros(()), momentum=torch.zeros_like(grads))
        taken = 1 - getattr(self, "found_inf", grads.new_zeros(())).clamp_max(1).reshape(())
        grads.nan_to_num_(0, 0, 0)
        momentum = state["momentum"].lerp_(grads, (1 - MOMENTUM) * taken)
        updates = orthogonalize(grads.lerp_(momentum, MOMENTUM).mul_(taken).flatten(2).to(self.dtype))
        size = 0.2 * max(updates.shape[1:]) ** 0.5  # Liu et al. 2025
        torch._foreach_mul_(parameters, 1 - rate * decay * taken)
        torch._foreach_add_(parameters, grads.copy_(updates.reshape_as(grads)).unbind(), alpha=-rate * size)
        for parameter in parameters:
            parameter.grad = None  # so that AdamW passes over it
