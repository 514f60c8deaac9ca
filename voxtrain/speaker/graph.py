"""A speaker model as ONNX."""

from argparse import Namespace

import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.exporting import Graph, waveforms
from voxtrain.speaker.verifier import Verifier


class _UnitLength(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, audio: Tensor) -> Tensor:
        return F.normalize(self.model(audio))


def graph(verifier: Verifier, arguments: Namespace) -> Graph:
    return Graph(
        _UnitLength(verifier.model),
        {"audio": {0: "clips", 1: "samples"}},
        "embeddings",
        waveforms(verifier.sample_rate, arguments.check),
        lambda ours, theirs: 1 - (ours * theirs).sum(1).min(),
        tolerance=1e-3,
        metadata={"sample_rate": verifier.sample_rate, "threshold": verifier.threshold},
    )
