"""A batch's loss: CTC, and whichever further terms the settings turn on."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from voxtrain.asr.recognizer import Recognizer
from voxtrain.asr.settings import AsrSettings
from voxtrain.data.batching import Batch
from voxtrain.models.ctc_losses import aggregation_cross_entropy, ctc_loss, divergence, focal
from voxtrain.models.layers import frame_mask
from voxtrain.optimization import rise

CONSISTENCY_WARMUP = 0.1  # share of the run; from the first step, the views would agree on blanks


class Objective:
    """Every term is a sum over clips or frames, which the step divides by the count of tokens."""

    def __init__(self, settings: AsrSettings, model: nn.Module, recognizer: Recognizer) -> None:
        self.settings, self.model = settings, model
        self.frames, self.blank = recognizer.model.frames, recognizer.vocabulary.blank

    def __call__(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        config, views = self.settings.loss, 2 if self.settings.loss.consistency else 1
        strength = batch.audio.new_full([views], rise(progress, self.settings.masks_warmup))
        log_probs, frames = self.model(batch.audio, batch.lengths, self.settings.masks, strength)
        tokens, counts = batch.tokens.repeat(views, 1), [len(clip.tokens) for clip in batch.clips] * views
        each = ctc_loss(log_probs, self._frames(batch) * views, tokens, counts, self.blank)
        terms = {"ctc": each.sum() / views}
        loss = focal(each, config.focal_alpha, config.focal_gamma).sum() / views
        if config.ace:
            lengths = torch.tensor(counts).to(frames.device, non_blocking=True)
            terms["ace"] = aggregation_cross_entropy(log_probs, frames, tokens, lengths, self.blank).sum() / views
            loss = loss + config.ace * terms["ace"]
        if config.consistency:
            terms["consistency"] = divergence(log_probs.roll(len(batch.clips), 0), log_probs, frames).sum() / views
            loss = loss + config.consistency * rise(progress, CONSISTENCY_WARMUP) * terms["consistency"]
        if batch.unlabeled:
            # Scaled so that the unlabelled frames together weigh as many as the labelled ones.
            scale = sum(self._frames(batch)) / sum(self._frames(batch.unlabeled))
            terms["uda"] = scale * self._uda(batch.unlabeled, strength[:1])
            loss = loss + config.uda * rise(progress, config.uda_warmup) * terms["uda"]
        path, real = log_probs.argmax(-1), frame_mask(frames, log_probs.shape[1])[..., 0]
        begun = path.diff(prepend=torch.full_like(path[:, :1], self.blank)) != 0
        return {"loss": loss, **terms, "emitted": (begun & real & (path != self.blank)).sum() / views}

    def _uda(self, batch: Batch, strength: Tensor) -> Tensor:
        with torch.no_grad():
            clean, _ = self.model(batch.audio, batch.lengths)
        masked, frames = self.model(batch.audio, batch.lengths, self.settings.masks, strength)
        return divergence(clean, masked, frames, self.settings.loss.uda_temperature).sum()

    def _frames(self, batch: Batch) -> list[int]:
        return [self.frames(clip.samples) for clip in batch.clips]


def only_blanks(figures: Mapping[str, float]) -> str | None:
    """`train/emitted` is the tokens that the model writes, for each that it should."""
    if figures.get("train/emitted", 1) >= 0.01:
        return None
    return (
        "The model still emits only blanks, so its WER is 100%. That is usual for the first few hundred steps. "
        "If it lasts, the likely causes are:\n"
        "  - too few steps: raise --max_steps\n"
        "  - a --learning_rate that is too high or too low, or too short a warm-up\n"
        "  - transcripts that do not match their audio, or audio that is silent: see `voxtrain inspect`\n"
        "  - masks, --loss.consistency or --loss.uda that are too strong this early: try --masks_warmup 0.3"
    )
