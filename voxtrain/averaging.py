"""The mean of the weights over the end of a run, or their moving average. Either often beats the last weights."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

FILE = "average.safetensors"


class Average:
    def __init__(self, model: nn.Module, first_step: int, decay: float = 0.0) -> None:
        self.first_step, self.decay, self.count = first_step, decay, 0
        frozen = {name for name, parameter in model.named_parameters() if not parameter.requires_grad}
        self.live = {name: x for name, x in model.state_dict().items() if x.is_floating_point() and name not in frozen}
        self.mean: dict[str, Tensor] = {}  # empty until `first_step`

    def update(self, step: int) -> None:
        if step >= self.first_step:
            self.count += 1
            self.mean = self.mean or {name: value.clone() for name, value in self.live.items()}
            # Early on, a moving average forgets faster, or the untrained weights would linger in it.
            share = max(1 - self.decay, 9 / (8 + self.count)) if self.decay else 1 / self.count
            torch._foreach_lerp_([self.mean[name] for name in self.live], list(self.live.values()), share)

    def save(self, checkpoint: Path) -> None:
        if self.mean:
            safetensors.torch.save_file(self.mean | {"count": torch.tensor(self.count)}, checkpoint / FILE)

    def load(self, checkpoint: Path, step: int) -> None:
        """A run that has been made longer forgets an average that now begins later."""
        if step >= self.first_step and (checkpoint / FILE).exists():
            self.mean = safetensors.torch.load_file(checkpoint / FILE, str(next(iter(self.live.values())).device))
            self.count = int(self.mean.pop("count"))
