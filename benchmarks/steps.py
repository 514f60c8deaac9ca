"""Training steps from a batch in memory: forward, loss, backward and AdamW."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import peers
from benchmarks.contender import DEVICE, Turn, training_step

# A batch on a CPU: clips, frames and bands, or clips, samples and 1.
SHAPES = {
    "ecapa512": (32, 200, 80),
    "ecapa1024": (32, 200, 80),
    "quartznet5x5": (8, 800, 64),
    "quartznet15x5": (8, 800, 64),
    "resnet34": (32, 200, 80),
    "ge2e": (12, 32_000, 1),
    "tts": (8, 800 * 256 - 1, 1),
}
TTS_TOKENS = 150
Loss = tuple[nn.Module, Callable[[], Tensor]]


def _encoder_loss(work: str, clips: int, call: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], Tensor]:
    _, frames, bands = SHAPES[work]
    x, lengths = torch.randn(clips, frames, bands).to(DEVICE), torch.full((clips,), frames, device=DEVICE)
    labels = torch.randint(1, 29, (clips, frames // 7)).to(DEVICE)

    def loss() -> Tensor:
        y = call(x, lengths).float()
        if y.ndim == 2:
            return F.cross_entropy(y, labels[:, 0])
        counts = torch.full((clips,), y.shape[1]), torch.full((clips,), labels.shape[1])
        return F.ctc_loss(y.transpose(0, 1).log_softmax(-1), labels, *counts)

    return loss


def _voice_loss(clips: int, plain: bool) -> Loss:
    from benchmarks.plain_tts import made_plain
    from voxtrain.models.bdp_vae import BdpVae, NetworkConfig, VaeConfig
    from voxtrain.models.mels import MelConfig
    from voxtrain.script import read_recipe
    from voxtrain.settings import Settings

    model = BdpVae(VaeConfig(MelConfig(), NetworkConfig(**read_recipe(Settings, "tts")["network"]), 60, 1))
    model, samples = (made_plain(model) if plain else model).to(DEVICE), SHAPES["tts"][1]
    text = (
        torch.randint(180, (clips, TTS_TOKENS)),
        torch.full((clips,), TTS_TOKENS),
        torch.zeros(clips, dtype=torch.long),
    )
    inputs = [x.to(DEVICE) for x in (torch.randn(clips, samples), torch.full((clips,), samples), *text, torch.ones(()))]
    return model, lambda: model(*inputs, "marginals")["loss"] / inputs[0].numel()


def _our_loss(work: str, clips: int) -> Loss:
    from voxtrain.models.embedder import WIDTHS, EmbedderConfig, make_encoder
    from voxtrain.models.features import FeatureConfig
    from voxtrain.models.quartznet import LAYOUTS, QuartzNet

    if work == "tts":
        return _voice_loss(clips, plain=False)
    name: Any = "raw_gru" if work == "ge2e" else work.removeprefix("quartznet")
    if name in LAYOUTS:  # it pays for masking its padding
        model: nn.Module = QuartzNet(LAYOUTS[name], 64, 29).to(DEVICE)
        return model, _encoder_loss(work, clips, lambda x, lengths: model(x, lengths)[0])
    model = make_encoder(EmbedderConfig(FeatureConfig(mels=80), name, *WIDTHS[name])).to(DEVICE)
    return model, _encoder_loss(work, clips, lambda x, _: model(x.squeeze(2), None))


def one_shape(work: str) -> bool:
    """Whether a real run's batches would all have one."""
    return work.startswith(("ecapa", "resnet"))


def ours(work: str, clips: int, compile: bool = False) -> Turn:
    from voxtrain.compilation import compiled

    model, loss = _our_loss(work, clips)
    if compile:
        model.forward = compiled(model.forward, one_shape(work))
    return training_step(model, loss)


def peer(toolkit: str, work: str, clips: int, compile: bool = False) -> Turn:
    if work == "tts":
        model, loss = _voice_loss(clips, plain=True)
    else:
        model = peers.network(toolkit, work).to(DEVICE)
        loss = _encoder_loss(work, clips, model)
    if compile:
        model.compile()
    return training_step(model, loss)


def operations(work: str, clips: int) -> float:
    """Of our step's products and convolutions: one clip's forward pass, and twice that for the backward one."""
    _, loss = _our_loss(work, 1)
    # The counter cannot see into cuDNN's GRU.
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=False), FlopCounterMode(display=False) as counter:
        loss()
    return 3 * clips * counter.get_total_flops()
