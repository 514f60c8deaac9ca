"""A voice as ONNX."""

from argparse import Namespace
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor, nn

from voxtrain.data.errors import UserError
from voxtrain.exporting import Graph
from voxtrain.models.bdp_vae import STRESSES
from voxtrain.tts.voice import Voice


class _Sentence(nn.Module):
    def __init__(self, voice: Voice) -> None:
        super().__init__()
        self.model, self.vocoder = voice.model, voice.vocoder

    def forward(self, tokens: Tensor, speaker: Tensor, speed: Tensor) -> Tensor:
        text = self.model.encode(tokens[None], torch.ones_like(tokens).sum(0, keepdim=True), speaker[None])
        mels = self.model.synthesize(text, speed)[0]
        return mels[0] if self.vocoder is None else self.vocoder(mels)[0]


def graph(voice: Voice, arguments: Namespace) -> Graph:
    if arguments.check:
        raise UserError("--check takes recordings, and a voice does not listen. Leave it out.")
    if arguments.vocoder:
        voice.use_vocoder(arguments.vocoder)
    generator, symbols = torch.Generator().manual_seed(0), len(voice.alphabet.symbols)
    cases = [
        (STRESSES * torch.randint(symbols, [count], generator=generator), torch.tensor(speaker), torch.tensor(speed))
        for count, speaker, speed in ((23, 0, 1.0), (3, len(voice.speakers) - 1, 1.0), (150, 0, 1.3))
    ]
    return Graph(
        _Sentence(voice),
        {"tokens": {0: "length"}, "speaker": {}, "speed": {}},
        "audio" if arguments.vocoder else "mels",
        cases,
        lambda ours, theirs: np.abs(ours - theirs).max(),
        tolerance=1e-3,
        metadata={
            "sample_rate": voice.sample_rate,
            "features": asdict(voice.model.config.features),
            "text": asdict(voice.alphabet.config),
            "symbols": voice.alphabet.symbols,
            "speakers": voice.speakers,
        },
    )
