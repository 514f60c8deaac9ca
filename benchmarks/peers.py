"""The peers' networks and features, built from their own modules to the sizes of ours."""

from collections.abc import Callable
from typing import Any

import torch
import torchaudio
from torch import Tensor, nn

from benchmarks import textbook

QUARTZNET_REPEATS = {"quartznet5x5": 1, "quartznet15x5": 3}


class Peer(nn.Module):
    """Features `[B, T, C]` and their lengths to embeddings `[B, size]`, or to logits `[B, T / 2, outputs]`."""

    def __init__(self, call: Callable[..., Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.call, self.parts = call, nn.ModuleList(parts)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.call(x, lengths, *self.parts)


def network(toolkit: str, work: str) -> Peer:
    return {"textbook": _textbook, "SpeechBrain": _speechbrain, "NeMo": _nemo}[toolkit](work)


def _textbook(work: str) -> Peer:
    """These ignore padding."""
    if work in QUARTZNET_REPEATS:
        return Peer(lambda x, _, net: net(x.mT.contiguous()).mT, textbook.QuartzNet(QUARTZNET_REPEATS[work]))
    others = {"resnet34": textbook.ResNet34, "ge2e": textbook.RawGru}
    return Peer(
        lambda x, _, net: net(x.mT.contiguous()), others[work]() if work in others else textbook.Ecapa(int(work[5:]))
    )


def _speechbrain(work: str) -> Peer:
    """Its ResNet also has squeeze-and-excitation in two stages, and attention in its pooling."""
    from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN
    from speechbrain.lobes.models.ResNet import ResNet

    net = ResNet(channels=[32, 64, 128, 256]) if work == "resnet34" else None
    net = net or ECAPA_TDNN(80, channels=[int(work[5:])] * 4 + [1536])
    # Training crops have no padding, so it is spared its masks there.
    return Peer(lambda x, lengths, net: net(x, None if net.training else lengths / x.shape[1]).flatten(1), net)


def _nemo(work: str) -> Peer:
    from nemo.collections.asr import modules
    from nemo.collections.asr.parts.submodules.tdnn_attention import TDNNModule

    def call(x: Tensor, lengths: Tensor, encoder: nn.Module, decoder: nn.Module) -> Tensor:
        encoded, lengths = encoder(audio_signal=x.mT.contiguous(), length=lengths)
        if work in QUARTZNET_REPEATS:
            return decoder(encoder_output=encoded)
        return decoder(encoder_output=encoded, length=lengths)[1]

    if work not in QUARTZNET_REPEATS:
        channels = int(work[5:])
        encoder = modules.ECAPAEncoder(80, [channels] * 4 + [1536], [5, 3, 3, 3, 1], [1, 2, 3, 4, 1])
        encoder.feature_agg = TDNNModule(3 * channels, 1536)  # its own is square, and so larger than the paper's
        return Peer(call, encoder, modules.SpeakerDecoder(1536, 2, 192, "attention"))

    def block(filters: int, kernel: int, repeat: int = 1, stride: int = 1, dilation: int = 1) -> dict[str, Any]:
        shape = {"filters": filters, "repeat": repeat, "kernel": [kernel], "stride": [stride], "dilation": [dilation]}
        return shape | {"dropout": 0.0, "residual": repeat > 1, "separable": kernel > 1}

    body = [(256, 33), (256, 39), (512, 51), (512, 63), (512, 75)]
    blocks = [block(*shape, 5) for shape in body for _ in range(QUARTZNET_REPEATS[work])]
    blocks = [block(256, 33, stride=2), *blocks, block(512, 87, dilation=2), block(1024, 1)]
    return Peer(call, modules.ConvASREncoder(blocks, "relu", 64), modules.ConvASRDecoder(1024, 28))


def features(toolkit: str, mels: int, window: int) -> Peer:
    """Waveforms and their lengths to log-mels `[B, T, mels]`, every 10 ms. `window` is in samples at 16 kHz."""
    if toolkit == "SpeechBrain":
        from speechbrain.lobes.features import Fbank

        return Peer(lambda x, _, bank: _centred(bank(x)), Fbank(n_mels=mels))
    if toolkit == "NeMo":
        from nemo.collections.asr.modules import AudioToMelSpectrogramPreprocessor

        mel = AudioToMelSpectrogramPreprocessor(window_size=window / 16_000, features=mels, pad_to=0)
        return Peer(lambda x, lengths, mel: mel(input_signal=x, length=lengths)[0].mT, mel)
    mel = torchaudio.transforms.MelSpectrogram(16_000, 512, window, 160, n_mels=mels)
    return Peer(lambda x, _, mel: _centred(torch.log(mel(x) + 1e-6).mT), mel)


def _centred(x: Tensor) -> Tensor:
    return x - x.mean(1, keepdim=True)
