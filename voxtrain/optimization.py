"""Optimizers, and the learning rate as a function of the step."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers.optimization import get_scheduler

from voxtrain.muon import Muon, is_matrix
from voxtrain.settings import Settings

HEAD = re.compile(r"(^|[._])head\.")


def make_optimizer(
    model: nn.Module, settings: Settings, apart: tuple[nn.Module, float] | None = None
) -> torch.optim.Optimizer:
    """Muon leaves tables and any `head` to AdamW.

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
        if parameter in own or not parameter.requires_grad:
            continue
        hidden = is_matrix(parameter) and not HEAD.search(name) and parameter not in tables
        groups[0 if hidden else 1 if parameter.ndim > 1 else 2]["params"].append(parameter)
    rate, betas = settings.learning_rate, (settings.adam_beta1, settings.adam_beta2)
    if settings.optim == "radam":
        return torch.optim.RAdam(groups, rate, betas, decoupled_weight_decay=True, foreach=True)
    if settings.optim in ("ranger", "novograd"):
        from pytorch_optimizer import NovoGrad, Ranger

        return (Ranger if settings.optim == "ranger" else NovoGrad)([g for g in groups if g["params"]], rate, betas)
    if settings.optim != "sgd":
        adam = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "muon": Muon}[settings.optim]
        return adam(groups, rate, betas, fused=True)
    sgd = torch.optim.SGD(groups, rate, settings.adam_beta1, fused=True)
    for parameter in (
        p for group in groups for p in group["params"]
    ):  # a skipped first step would leave these uninitialised
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def rise(progress: float, share: float) -> float:
    """From 0 to 1 over the first `share` of a run."""
    return min(1.0, progress / share) if share else 1.0


def warmup_steps(settings: Settings, steps: int) -> int:
    return round(settings.warmup_steps * (steps if settings.warmup_steps < 1 else 1))


def make_schedule(settings: Settings, steps: int) -> Callable[[int], float]:
    """The rate for each step from 1 to `steps`. It has no state, so it needs no saving and all processes agree."""
    warmup, kind = warmup_steps(settings, steps), settings.lr_scheduler_type
    name = kind if kind in ("cosine", "linear") else "constant_with_warmup"
    shape = get_scheduler(name, torch.optim.SGD([torch.zeros(1)]), warmup, steps + 1).lr_lambdas[0]

    def rate(step: int) -> float:
        low = settings.initial_learning_rate if step < warmup else settings.final_learning_rate
        drops = sum(step > share * steps for share in settings.lr_drops) if kind == "steps" else 0
        return (low + (settings.learning_rate - low) * shape(step)) * 0.1**drops

    return rate


@dataclass
class Plateau:
    """Cuts the rate when the first evaluation set stops improving. All processes update it with the same score."""

    scale: float = 1.0
    best: float | None = None
    stale: int = 0  # evaluations since the best, or since the last cut
    judged_on: str | None = None

    def update(self, score: float, judged_on: str, settings: Settings, report: Callable[[str], None]) -> None:
        if self.best is None or judged_on != self.judged_on or score < self.best:
            self.best, self.stale, self.judged_on = score, 0, judged_on
            return
        self.stale += 1
        if self.stale > settings.plateau_patience:
            floor = settings.final_learning_rate / (settings.learning_rate or 1)
            self.scale, self.stale = min(self.scale, max(self.scale * settings.plateau_factor, floor)), 0
            report(
                f"The score has stopped improving: the learning rate is now {self.scale * settings.learning_rate:g}."
            )
