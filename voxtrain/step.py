"""One optimizer step. With a fused optimizer, nothing waits for the device: it decides if the step was finite."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from accelerate import Accelerator
from accelerate.optimizer import AcceleratedOptimizer
from torch import Tensor, nn

from voxtrain.data.batching import Batch
from voxtrain.task import Task
from voxtrain.watching import Layers


@dataclass
class Outcome:
    """Scalars that are still on the device. Their means over the processes are the step's figures."""

    terms: dict[str, Tensor]
    grad_norm: Tensor
    loss_scale: Tensor  # fp16's, before the step; otherwise 1


class Stepper:
    def __init__(
        self, accelerator: Accelerator, model: nn.Module, optimizer: AcceleratedOptimizer, task: Task, max_norm: float
    ) -> None:
        self.accelerator, self.model, self.optimizer, self.task = accelerator, model, optimizer, task
        self.max_norm = max_norm or math.inf
        saved = {id(value) for value in model.state_dict(keep_vars=True).values()}
        # What a forward pass may change, such as BatchNorm's running statistics.
        self.statistics = [buffer for buffer in model.buffers() if id(buffer) in saved and buffer.is_floating_point()]
        self.one = torch.ones((), device=accelerator.device)
        self.watch = False  # whether the next step should fill `layers`
        self.layers: Layers | None = None

    def __call__(self, batches: Sequence[Batch], learning_rate: float, progress: float) -> Outcome:
        accelerator, scaler = self.accelerator, self.accelerator.scaler
        before = self._flat_statistics()
        # DDP averages gradients over processes, so dividing by the mean count weighs every token or clip alike.
        count = accelerator.reduce(self.one * sum(map(self.task.count, batches)), "mean")
        terms: dict[str, Tensor] = {}
        for batch in batches:
            with nullcontext() if batch is batches[-1] else accelerator.no_sync(self.model):
                sums = self.task.loss(batch.to(accelerator.device), progress)
                # Zero times a non-finite loss is NaN, which the gradients then carry to every process.
                accelerator.backward(sums["loss"] * (1 / count + 0 * sums["loss"].detach()))
            for name, value in sums.items():
                terms[name] = terms.get(name, 0) + value.detach() / count

        loss_scale = scaler.scale(self.one) if scaler else self.one
        accelerator.unscale_gradients()
        self.layers = Layers.of(accelerator.unwrap_model(self.model)) if self.watch else None
        grad_norm = self._clip()
        finite = grad_norm.isfinite()
        fused = self.optimizer.defaults.get("fused")
        if fused and not scaler:  # the scaler tells them to skip in just this way
            self.optimizer.optimizer.found_inf = (~finite).float()
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        if fused or scaler or finite:
            self.optimizer.step()
        self.optimizer.zero_grad()

        after = self._flat_statistics()
        self._set_statistics(torch.where(finite & after.isfinite().all(), after, before))
        return Outcome(terms, grad_norm, loss_scale)

    def rehearse(self, batch: Batch) -> None:
        """A forward and a backward pass that leave no trace."""
        before = self._flat_statistics()
        try:
            with self.accelerator.no_sync(self.model):
                self.task.loss(batch.to(self.accelerator.device), 0.5)["loss"].backward()
        finally:
            self.model.zero_grad()
            self._set_statistics(before)

    def _set_statistics(self, flat: Tensor) -> None:
        if not self.statistics:
            return
        parts = flat.split([x.numel() for x in self.statistics])
        torch._foreach_copy_(self.statistics, [new.view_as(x) for new, x in zip(parts, self.statistics, strict=True)])

    def _flat_statistics(self) -> Tensor:
        return torch.cat([x.flatten() for x in self.statistics]) if self.statistics else self.one

    def _clip(self) -> Tensor:
        """Groups with a `clip` of their own are clipped apart, at that share of the limit. Returns the whole norm."""
        shares: dict[float, list[Tensor]] = {}
        for group in self.optimizer.param_groups:
            shares.setdefault(group.get("clip", 1.0), []).extend(group["params"])
        norms = [nn.utils.clip_grad_norm_(own, self.max_norm * share, foreach=True) for share, own in shares.items()]
        return torch.stack(norms).norm()
