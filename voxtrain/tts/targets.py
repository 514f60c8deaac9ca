"""Give a clip its tokens and its speaker."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from voxtrain.data.audio import Clip
from voxtrain.data.batching import Batch
from voxtrain.data.errors import UnusableRow
from voxtrain.data.rows import Row, check_text_length
from voxtrain.data.symbols import read
from voxtrain.tts.voice import Voice

LONGEST_SECONDS = 60  # the alignment's memory grows with the square of the length
TOKEN_STEP = 8  # in training, so that kernels tuned or recorded for a shape are used again


@dataclass
class Targets:
    """A clip's `tokens` are its speaker's number, then its text's tokens."""

    voice: Voice
    speaker: Callable[[Row], int]
    strict: bool  # in training, a symbol that cannot be read would teach the others a wrong sound

    def __call__(self, clip: Clip, _: np.random.Generator | None = None) -> Clip:
        if clip.seconds > LONGEST_SECONDS:
            raise UnusableRow(f"too long: {clip.seconds:.0f} s, and the limit is {LONGEST_SECONDS} s; cut it up")
        check_text_length(clip.row)
        tokens, lost = self.voice.alphabet.encode(read(clip.row.text or "", self.voice.alphabet.config))
        if lost and self.strict:
            raise UnusableRow(f"symbols that cannot be spoken: {', '.join(map(repr, sorted(lost)))}")
        if not tokens:
            raise UnusableRow("no transcript: it is empty, or its column needs naming with --text_column")
        if len(tokens) > (frames := self.voice.model.config.features.frames(clip.samples)):
            raise UnusableRow(f"too many tokens for its frames: {len(tokens)} tokens, {frames} frames")
        return replace(clip, tokens=[self.speaker(clip.row), *tokens])


def text_inputs(batch: Batch, step: int = 1) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens, padded to a multiple of `step`, their counts, and speakers."""
    counts = torch.tensor([len(clip.tokens) - 1 for clip in batch.clips]).to(batch.tokens.device, non_blocking=True)
    tokens = batch.tokens[:, 1:]
    return F.pad(tokens, (0, -tokens.shape[1] % step)), counts, batch.tokens[:, 0]
