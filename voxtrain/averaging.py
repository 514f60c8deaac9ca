"""The mean of the weights over the end of a run, which is often better than the last weights."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

FILE = "average.safetensors"


class Average:
    def __init__(self, model: nn.Module, first_step: int) -> None:
        self.first_step, self.count = first_step, 0
        self.live = {name: value for name, value in model.state_dict().items() if value.is_floating_point()}
        self.mean: dict[str, Tensor] = {}  # empty until `first_step`

    def update(self, step: int) -> None:
        if step >= self.first_step:
            self.count += 1
            self.mean = self.mean or {name: value.clone() for name, value in self.live.items()}
            torch._foreach_lerp_([self.mean[name] for name in self.live], list(self.live.values()), 1 / self.count)

    def save(self, checkpoint: Path) -> None:
        if self.mean:
            safetensors.torch.save_file(self.mean | {"count": torch.tensor(self.count)}, checkpoint / FILE)

    def load(self, checkpoint: Path, step: int) -> None:
        """A run that has been made longer forgets an average that now begins later."""
        if step >= self.first_step and (checkpoint / FILE).exists():
            self.mean = safetensors.torch.load_file(checkpoint / FILE, str(next(iter(self.live.values())).device))
            self.count = int(self.mean.pop("count"))
