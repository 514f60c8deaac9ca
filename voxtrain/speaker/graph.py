"""A speaker model as ONNX."""

from argparse import Namespace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.exporting import Graph, waveforms
from voxtrain.models.raw_gru import RawGru
from voxtrain.speaker.verifier import Verifier


class _UnitLength(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, audio: Tensor) -> Tensor:
        return F.normalize(self.model(audio))


class _Gru(nn.GRU):
    """Writes ONNX's own GRU, because the exporter's rendering of `nn.GRU` fails on lengths that vary."""

    def forward(self, x: Tensor) -> tuple[object, Tensor]:  # type: ignore[override]
        if not torch.compiler.is_exporting():
            return super().forward(x)
        x, size = x.transpose(0, 1), self.hidden_size
        for layer in range(self.num_layers):
            kinds = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
            inputs, hidden, *biases = (self._both_ways(f"{kind}_l{layer}") for kind in kinds)
            frames, final = torch.onnx.ops.symbolic_multi_out(
                "GRU",
                (x, inputs, hidden, torch.cat(biases, 1)),
                {"direction": "bidirectional", "hidden_size": size, "linear_before_reset": 1},
                dtypes=(x.dtype, x.dtype),
                shapes=([x.shape[0], 2, x.shape[1], size], [2, x.shape[1], size]),
            )
            x = torch.cat([frames[:, 0], frames[:, 1]], -1)
        return None, final

    def _both_ways(self, name: str) -> Tensor:
        """PyTorch's gates are reset, update, new. ONNX has the first two the other way round."""
        reset, update, new = torch.stack([getattr(self, name + way) for way in ("", "_reverse")]).chunk(3, 1)
        return torch.cat([update, reset, new], 1)


def graph(verifier: Verifier, arguments: Namespace) -> Graph:
    if isinstance(encoder := verifier.model.encoder, RawGru):
        encoder.gru.__class__ = _Gru
    return Graph(
        _UnitLength(verifier.model),
        {"audio": {0: "clips", 1: "samples"}},
        "embeddings",
        waveforms(verifier.sample_rate, arguments.check),
        lambda ours, theirs: 1 - (ours * theirs).sum(1).min(),
        tolerance=1e-3,
        metadata={"sample_rate": verifier.sample_rate, "threshold": verifier.threshold},
    )
