"""A speaker encoder on the waveform: wav2vec 2.0's convolutions, then a bidirectional GRU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from voxtrain.models.cpu.gru import final_states
from voxtrain.models.layers import Conv, frame_mask, standardized_filtering, tuned_for_cpu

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
        mask = frame_mask(frames, windows.shape[1])
        x = F.gelu(standardized_filtering(windows, mask, self.first.weight, self.gain, self.shift))
        for conv, (kernel, stride) in zip(self.convs, REST, strict=True):
            x = F.gelu(conv(x))  # unpadded, so a real frame never sees padding
            frames = None if frames is None else (frames - kernel) // stride + 1
        return self.project(self._final_states(x, frames))

    @torch._disable_dynamo  # `torch.compiler.disable` would add a second to every command, by importing the compiler
    def _final_states(self, x: Tensor, frames: Tensor | None) -> Tensor:
        if tuned_for_cpu(x):
            return final_states(self.gru, x, frame_mask(frames, x.shape[1]))
        packed = x if frames is None else nn.utils.rnn.pack_padded_sequence(x, frames.cpu(), True, enforce_sorted=False)
        return torch.cat(tuple(self.gru(packed)[1][-2:]), -1)
