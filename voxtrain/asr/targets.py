"""Give a training clip its tokens and its speed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxtrain.asr.recognizer import Recognizer
from voxtrain.data.audio import Clip
from voxtrain.data.errors import UnusableRow
from voxtrain.data.rows import check_text_length
from voxtrain.data.text import normalize
from voxtrain.models.ctc_losses import frames_needed

LONGEST_SECONDS = 120  # CTC's memory grows with the square of the length
UNLABELED_SECONDS = 20  # a longer recording with no transcript gives a random stretch of this length


@dataclass
class Targets:
    recognizer: Recognizer
    speeds: Sequence[float]

    def labeled(self, clip: Clip, rng: np.random.Generator) -> Clip:
        if clip.seconds > LONGEST_SECONDS:
            raise UnusableRow(f"too long: {clip.seconds:.0f} s, and the limit is {LONGEST_SECONDS} s; cut it up")
        check_text_length(clip.row)
        if not (text := normalize(clip.row.text or "", self.recognizer.normalizer)):
            raise UnusableRow("no transcript: it is empty, or its column needs naming with --text_column")
        clip = replace(clip, tokens=self.recognizer.vocabulary.encode(text))
        needed, frames = frames_needed(clip.tokens), self.recognizer.model.frames
        if needed > (there := frames(clip.samples)):
            raise UnusableRow(f"too many tokens for its frames: {needed} frames needed, {there} in {clip.seconds:g} s")
        changed = replace(clip, speed=float(rng.choice(self.speeds)))
        return changed if needed <= frames(changed.samples) else clip

    def unlabeled(self, clip: Clip, rng: np.random.Generator) -> Clip:
        frames = min(clip.frames, UNLABELED_SECONDS * clip.file_rate)
        first = clip.first + int(rng.integers(clip.frames - frames + 1))
        return replace(clip, first=first, frames=frames, speed=float(rng.choice(self.speeds)))
