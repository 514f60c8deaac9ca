"""A recogniser as ONNX."""

from argparse import Namespace

import numpy as np
import torch
from torch import Tensor, nn

from voxtrain.asr.recognizer import Recognizer
from voxtrain.exporting import Graph, waveforms


class _Unpadded(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, audio: Tensor) -> Tensor:
        return self.model(audio, torch.ones_like(audio, dtype=torch.int64).sum(1))[0]


def graph(recognizer: Recognizer, arguments: Namespace) -> Graph:
    rate, vocabulary = recognizer.sample_rate, recognizer.vocabulary
    return Graph(
        _Unpadded(recognizer.model),
        {"audio": {0: "clips", 1: "samples"}},
        "log_probs",
        waveforms(rate, arguments.check),
        lambda ours, theirs: np.abs(ours - theirs).max(),  # of logs: on noise, probabilities are all blank
        tolerance=0.05,
        metadata={"sample_rate": rate, "hop": recognizer.model.hop, "tokens": vocabulary.spellings},
    )
