"""Train speaker embeddings with the generalised end-to-end loss, which needs no class for each speaker.

    accelerate launch train_ge2e.py        # on the synthetic demo corpus
    accelerate launch train_ge2e.py --config recipes/ge2e_small.yaml \\
        --train_data clips.csv --eval_data dev=others/ --noise_data noise/ --rir_data rooms/ --output_dir runs/ge2e
"""

import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from voxtrain.corpora import open_corpora, training_stream
from voxtrain.data.batching import Batch
from voxtrain.data.crops import Cropper, SpeakerGroups, Speakers
from voxtrain.data.errors import UserError
from voxtrain.loop import train
from voxtrain.models.embedder import Embedder
from voxtrain.models.ge2e import Form, Ge2eLoss
from voxtrain.models.masking import MaskConfig
from voxtrain.optimization import make_optimizer
from voxtrain.processes import make_accelerator, say
from voxtrain.script import run
from voxtrain.speaker.judge import Scored
from voxtrain.speaker.surroundings import load_surroundings
from voxtrain.speaker.training import Assessment, EmbedderSettings, starting_model

LOSS_CLIPPING = 0.5  # w and b are clipped apart from the encoder, at this share of --max_grad_norm


@dataclass
class Ge2eSettings(EmbedderSettings):
    """Train speaker embeddings with GE2E.

    Args:
        form: The form of the loss.
        speakers_per_batch: Distinct speakers in a batch of one process. Those of other processes are negatives too.
        utterances_per_speaker: Crops of each. A speaker with fewer clips gives several crops of one.
        min_crop_seconds: A batch's crops share one random length, of at least this.
        max_crop_seconds: The longest that it can be.
    """

    task: ClassVar[str] = "ge2e"

    form: Form = "softmax"
    speakers_per_batch: int = 16
    utterances_per_speaker: int = 4
    min_crop_seconds: float = 1.5
    max_crop_seconds: float = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.speakers_per_batch, self.utterances_per_speaker) < 2:
            raise UserError("--speakers_per_batch and --utterances_per_speaker must be at least 2.")
        if self.train_weights:
            raise UserError("--train_weights does not apply to GE2E, which samples all speakers evenly.")
        if not 0.05 <= self.min_crop_seconds <= self.max_crop_seconds:
            raise UserError("--min_crop_seconds must lie between 0.05 and --max_crop_seconds.")


class Ge2e(nn.Module):
    """The embedder and its loss as one module, so that DDP sees all the parameters."""

    def __init__(self, embedder: Embedder, loss: Ge2eLoss, share: bool) -> None:
        super().__init__()
        self.embedder, self.loss, self.share = embedder, loss, share

    def forward(self, audio: Tensor, labels: Tensor, masks: MaskConfig) -> tuple[Tensor, Tensor]:
        return self.loss(self.embedder(audio, masks=masks), labels, self.share)


@torch.no_grad()
def held_out_loss(loss: Ge2eLoss, utterances: int, scored: Scored) -> dict[str, float]:
    """The loss on whole evaluation clips, in batches shaped like those of training."""
    by_speaker: dict[str | None, list[int]] = {}
    for index in np.random.default_rng(0).permutation(len(scored.speakers)):
        by_speaker.setdefault(scored.speakers[index], []).append(index)
    groups = [own[:utterances] for name, own in by_speaker.items() if name is not None and len(own) > 1]
    losses = []
    for at in range(0, max(len(groups) - loss.speakers + 1, len(groups) > 1), loss.speakers):
        rows, labels = zip(*((row, own[0]) for own in groups[at : at + loss.speakers] for row in own), strict=True)
        inputs = torch.from_numpy(scored.embeddings[list(rows)]), torch.tensor(labels)
        losses.append(loss(*(x.to(loss.b.device) for x in inputs))[0])
    return {"loss": float(torch.cat(losses).mean())} if losses else {}


def main(settings: Ge2eSettings) -> None:
    accelerator = make_accelerator(settings)

    corpora = open_corpora(settings)
    speakers, size = Speakers(corpora.train, settings.shared_speaker_ids), settings.speakers_per_batch
    if len(speakers) < size:
        raise UserError(
            f"--train_data has {len(speakers)} speaker(s), and a batch needs {size} different ones. "
            "Add speakers, or lower --speakers_per_batch (the least is 2)."
        )
    say(f"Speakers:   {len(speakers):,}")
    start = starting_model(settings, corpora)
    crop, seconds = Cropper(speakers, settings.speeds), (settings.min_crop_seconds, settings.max_crop_seconds)
    groups = SpeakerGroups(crop, size, settings.utterances_per_speaker, seconds, settings.shuffle_window)
    stream = replace(training_stream(settings, corpora, speakers.label, groups), gather=groups.gather)
    surroundings = load_surroundings(accelerator, settings)

    ge2e = Ge2eLoss(settings.form, size)
    model = Ge2e(start.model, ge2e, share=accelerator.num_processes > 1).to(accelerator.device)
    plain = copy.deepcopy(model)
    optimizer = make_optimizer(model, settings, apart=(ge2e, LOSS_CLIPPING))
    model, optimizer = accelerator.prepare(model, optimizer)

    def loss(batch: Batch, progress: float) -> dict[str, Tensor]:
        losses, correct = model(surroundings(batch.audio), batch.tokens[:, 0], settings.masks)
        return {"loss": losses.sum(), "accuracy": correct.sum(), "w": ge2e.w * len(losses), "b": ge2e.b * len(losses)}

    validation = partial(held_out_loss, plain.loss, settings.utterances_per_speaker)
    assessment = Assessment(settings, corpora, replace(start, model=plain.embedder), validation)
    task = replace(assessment.task(stream, loss, plain), one_shape=seconds[0] == seconds[1])
    train(accelerator, settings, model, optimizer, task)


if __name__ == "__main__":
    run(main, Ge2eSettings)
