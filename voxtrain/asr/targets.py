"""Give a training clip its tokens and its speed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxtrain.data.audio import Clip
from voxtrain.data.errors import UnusableRow
from voxtrain.data.text import Normalizer, Vocabulary, normalize
from voxtrain.models.ctc import CtcConfig, frames_needed

LONGEST_SECONDS = 120  # CTC's memory grows with the square of the length


@dataclass
class Targets:
    vocabulary: Vocabulary
    normalizer: Normalizer
    config: CtcConfig
    speeds: Sequence[float]

    def __call__(self, clip: Clip, rng: np.random.Generator) -> Clip:
        if clip.seconds > LONGEST_SECONDS:
            raise UnusableRow(f"too long: {clip.seconds:.0f} s, and the limit is {LONGEST_SECONDS} s; cut it up")
        if not (text := normalize(clip.row.text or "", self.normalizer)):
            raise UnusableRow("no transcript: it is empty, or its column needs naming with --text_column")
        clip = replace(clip, tokens=self.vocabulary.encode(text))
        needed, frames = frames_needed(clip.tokens), self.config.frames(clip.samples)
        if needed > frames:
            raise UnusableRow(f"too many tokens for its frames: {needed} frames needed, {frames} in {clip.seconds:g} s")
        changed = replace(clip, speed=float(rng.choice(self.speeds)))
        return changed if needed <= self.config.frames(changed.samples) else clip
