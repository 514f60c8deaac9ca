"""A speaker encoder on the waveform: wav2vec 2.0's convolutions, then a bidirectional GRU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.models.layers import Conv, frame_mask, moments

FIRST, REST = (10, 5), [(3, 2)] * 4 + [(2, 2)] * 2  # kernels and strides
FIELD = 400  # samples under one output frame


class RawGru(nn.Module):
    """Waveforms `[B, S]`, zero past their lengths, to embeddings `[B, size]`."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.first = nn.Linear(FIRST[0], channels, bias=False)  # on unfolded samples: a product, not a thin convolution
        self.gain, self.shift = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))
        self.convs = nn.ModuleList(Conv(channels, channels, kernel, stride=s, padding=0) for kernel, s in REST)
        for name, weight in self.named_parameters():
            if name.endswith("weight"):  # with no normalisation between them, the default would fade the signal away
                nn.init.kaiming_normal_(weight)
        self.gru = nn.GRU(channels, channels * 3 // 2, 3, batch_first=True, dropout=0.3, bidirectional=True)
        for name, bias in self.gru.named_parameters():
            if name.startswith("bias_hh"):  # update gates start with long memories, so the final states sum up the clip
                nn.init.uniform_(bias.detach().chunk(3)[1], 0, 4)
        self.project = nn.Linear(2 * self.gru.hidden_size, size)

    def forward(self, audio: Tensor, lengths: Tensor | None) -> Tensor:
        windows = F.pad(audio, (0, max(0, FIELD - audio.shape[1]))).unfold(1, *FIRST)
        frames = None if lengths is None else (lengths.clamp_min(FIELD) - FIRST[0]) // FIRST[1] + 1
        x = F.gelu(self._first_layer(windows, frame_mask(frames, windows.shape[1])))
        for conv, (kernel, stride) in zip(self.convs, REST, strict=True):
            x = F.gelu(conv(x))  # unpadded, so a real frame never sees padding
            frames = None if frames is None else (frames - kernel) // stride + 1
        return self.project(self._final_states(x, frames))

    def _first_layer(self, windows: Tensor, mask: Tensor | None) -> Tensor:
        """The convolution and its GroupNorm, which has a group for each channel.

        Both are linear in the windows, so each channel's variance follows from their 10 x 10 covariance, and the norm
        folds into the filters. The model's largest activation is then written once, and never read for statistics.
        """
        with torch.autocast(windows.device.type, enabled=False):
            centred = windows - moments(windows, mask)[0]
            centred = centred if mask is None else centred * mask
            covariance = centred.mT @ centred / (windows.shape[1] if mask is None else mask.sum(1, keepdim=True))
            weight = self.first.weight.T
            variance = ((covariance @ weight) * weight).sum(1, keepdim=True).clamp_min(0)
            filters = weight * (variance + 1e-5).rsqrt() * self.gain
        return torch.baddbmm(self.shift, centred, filters)

    @torch.compiler.disable
    def _final_states(self, x: Tensor, frames: Tensor | None) -> Tensor:
        packed = x if frames is None else nn.utils.rnn.pack_padded_sequence(x, frames.cpu(), True, enforce_sorted=False)
        return torch.cat(tuple(self.gru(packed)[1][-2:]), -1)
