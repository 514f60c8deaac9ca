"""transformers' CTC networks, fed with padded batches of waveforms. Each clip gets the output that it gets alone."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.models.conformer import FastConformer
from voxtrain.models.ctc import Acoustic
from voxtrain.models.layers import Linear, convolve, frame_mask, masked, moments, standardized_filtering


class Pretrained(Acoustic):
    """`network` and `extractor` are transformers' model and feature extractor."""

    def __init__(self, network: Any, extractor: Any) -> None:
        super().__init__()
        self.network, self.extractor, self.sample_rate = network, extractor, extractor.sampling_rate
        for module in network.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear

    def rewire_head(self, sources: list[int | None]) -> None:
        super().rewire_head(sources)
        self.network.config.vocab_size = len(sources)


class Wav2Vec(Pretrained):
    """wav2vec 2.0, HuBERT and WavLM. Their convolutions on the waveform are never trained.

    The base models take no attention mask, because their first norm runs over time. Here it leaves the padding out.
    """

    def __init__(self, network: Any, extractor: Any) -> None:
        super().__init__(network, extractor)
        self.shapes = list(zip(network.config.conv_kernel, network.config.conv_stride, strict=True))
        self.hop = math.prod(network.config.conv_stride)
        network.base_model.feature_extractor.requires_grad_(False)

    def frames(self, samples: int) -> int:
        for kernel, stride in self.shapes:
            samples = max(1, (samples - kernel) // stride + 1)
        return samples

    def represent(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        base, x = self.network.base_model, audio[..., None]
        if self.extractor.do_normalize:
            mean, variance = moments(x, frame_mask(lengths, x.shape[1]))
            x = (x - mean) * (variance + 1e-7).rsqrt()
        for layer, (kernel, stride) in zip(base.feature_extractor.conv_layers, self.shapes, strict=True):
            lengths, norm = ((lengths - kernel) // stride + 1).clamp_min(1), getattr(layer, "layer_norm", None)
            if isinstance(norm, nn.GroupNorm):
                windows = x[..., 0].unfold(1, kernel, stride)
                mask = frame_mask(lengths, windows.shape[1])
                x = standardized_filtering(windows, mask, layer.conv.weight[:, 0], norm.weight, norm.bias)
            else:
                x = convolve(x, layer.conv.weight, layer.conv.bias, stride)  # unpadded, so it never sees padding
                x = x if norm is None else norm(x)
            x = layer.activation(x)
        x = base.feature_projection(x)
        return x[0] if isinstance(x, tuple) else x, lengths

    def classify(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        mask = frame_mask(lengths, x.shape[1])
        x = self.network.base_model.encoder(masked(x, mask), attention_mask=mask[..., 0])[0]
        return self.network.lm_head(self.network.dropout(x)), lengths

    def stages(self) -> list[list[nn.Module]]:
        base, encoder = self.network.base_model, self.network.base_model.encoder
        below = [base.feature_projection, encoder.pos_conv_embed]
        below += [] if self.network.config.do_stable_layer_norm else [encoder.layer_norm]
        return [below, *([layer] for layer in encoder.layers), [self.network.lm_head]]


class Parakeet(Pretrained):
    """With the features of `ParakeetFeatureExtractor`, computed on the device."""

    window: Tensor
    filters: Tensor

    def __init__(self, network: Any, extractor: Any) -> None:
        super().__init__(network, extractor)
        self.encoder = (FastConformer(network),)  # not a child, or the network's weights would be saved twice
        self.hop = extractor.hop_length * self.encoder[0].stride
        self.register_buffer("window", torch.hann_window(extractor.win_length, periodic=False), False)
        self.register_buffer("filters", torch.as_tensor(extractor.mel_filters).T.float(), False)

    def frames(self, samples: int) -> int:
        return (max(2, samples // self.extractor.hop_length) - 1) // self.encoder[0].stride + 1

    def represent(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        their = self.extractor
        with torch.autocast(audio.device.type, enabled=False):
            audio = audio - (their.preemphasis or 0) * F.pad(audio[:, :-1], (1, 0))
            audio = masked(audio[..., None], frame_mask(lengths, audio.shape[1]))[..., 0]
            shape = their.n_fft, their.hop_length, their.win_length
            spectrum = torch.stft(audio, *shape, self.window, pad_mode="constant", return_complex=True)
            x = (torch.view_as_real(spectrum).square().sum(-1).mT @ self.filters + 2**-24).log()
            frames = (lengths // their.hop_length).clamp_min(2)
            mean, variance = moments(x, mask := frame_mask(frames, x.shape[1]))
            spread = (variance * (frames / (frames - 1))[:, None, None]).sqrt()
            return masked((x - mean) / (spread + 1e-5), mask), frames

    def classify(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder[0](x, lengths)

    def stages(self) -> list[list[nn.Module]]:
        return self.encoder[0].stages()
