"""Optimizers, and the learning rate as a function of the step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers.optimization import get_scheduler

from voxtrain.muon import Muon, is_matrix
from voxtrain.settings import Settings


def make_optimizer(
    model: nn.Module, settings: Settings, apart: tuple[nn.Module, float] | None = None
) -> torch.optim.Optimizer:
    """All can skip a non-finite step without asking the host. Muon leaves tables and any `head` to AdamW.

    `apart` is a part of the model whose gradient is clipped on its own, and its share of `--max_grad_norm`.
    """
    groups: list[dict[str, Any]] = [
        {"params": [], "weight_decay": settings.weight_decay, "muon": settings.optim == "muon"},
        {"params": [], "weight_decay": settings.weight_decay},
        {"params": [], "weight_decay": 0.0},
    ]
    own = set(apart[0].parameters()) if apart else set()
    if apart:
        groups.append({"params": list(apart[0].parameters()), "weight_decay": 0.0, "clip": apart[1]})
    tables = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    for name, parameter in model.named_parameters():
        if parameter in own:
            continue
        hidden = is_matrix(parameter) and "head" not in name.split(".") and parameter not in tables
        groups[0 if hidden else 1 if parameter.ndim > 1 else 2]["params"].append(parameter)
    if settings.optim != "sgd":
        adam = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "muon": Muon}[settings.optim]
        return adam(groups, settings.learning_rate, (settings.adam_beta1, settings.adam_beta2), fused=True)
    sgd = torch.optim.SGD(groups, settings.learning_rate, settings.adam_beta1, fused=True)
    for parameter in model.parameters():  # a skipped first step would leave these uninitialised
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def make_schedule(settings: Settings, steps: int) -> Callable[[int], float]:
    """The rate for each step from 1 to `steps`. It has no state, so it needs no saving and all processes agree."""
    warmup = round(settings.warmup_steps * (steps if settings.warmup_steps < 1 else 1))
    kind = settings.lr_scheduler_type
    name = kind if kind in ("cosine", "linear") else "constant_with_warmup"
    shape = get_scheduler(name, torch.optim.SGD([torch.zeros(1)]), warmup, steps + 1).lr_lambdas[0]

    def rate(step: int) -> float:
        low = settings.initial_learning_rate if step < warmup else settings.final_learning_rate
        drops = sum(step > share * steps for share in settings.lr_drops) if kind == "steps" else 0
        return (low + (settings.learning_rate - low) * shape(step)) * 0.1**drops

    return rate
