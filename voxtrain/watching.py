"""Each layer's weights and gradients: their norms, and their histograms."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BINS = 32


@dataclass
class Layers:
    """Keyed like `layers/grad_norm/encoder.head.weight`."""

    norms: dict[str, float]
    histograms: dict[str, tuple[np.ndarray, np.ndarray]]  # counts, and the edges of their bins

    @classmethod
    def of(cls, model: nn.Module) -> "Layers":
        """Call it when the gradients are whole, unscaled and not yet clipped. It waits for the device."""
        layers = cls({}, {})
        for name, parameter in model.named_parameters():
            for kind, values in ("weight", parameter.detach()), ("grad", parameter.grad):
                if parameter.requires_grad and values is not None:
                    layers.norms[f"layers/{kind}_norm/{name}"] = float(torch.linalg.vector_norm(values))
                    finite = values[values.isfinite()].double().cpu().numpy()
                    layers.histograms[f"{kind}s/{name}"] = np.histogram(finite, BINS)
        return layers

    def figure(self) -> "Figure":
        """The norms from the input up, and below them each histogram over its own range."""
        from matplotlib.figure import Figure

        figure = Figure((11, 6), layout="tight")
        for column, kind in enumerate(("weight", "grad"), 1):
            norms = [value for key, value in self.norms.items() if key.startswith(f"layers/{kind}_norm/")]
            counts = np.array([c for key, (c, _) in self.histograms.items() if key.startswith(f"{kind}s/")], float)
            figure.add_subplot(2, 2, column, title=f"{kind} norm", yscale="log").plot(norms, ".")
            below = figure.add_subplot(2, 2, 2 + column, xlabel="parameter", ylabel="lowest to highest", yticks=[])
            below.imshow((counts / counts.max(1, keepdims=True).clip(1)).T, aspect="auto", origin="lower")
        return figure
