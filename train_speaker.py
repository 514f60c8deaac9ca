"""Train speaker embeddings by classifying speakers, with a margin.

    accelerate launch train_speaker.py        # on the synthetic demo corpus
    accelerate launch train_speaker.py --config recipes/speaker_small.yaml \\
        --train_data speakers/ --eval_data dev=others/ --noise_data noise/ --rir_data rooms/ --output_dir runs/speaker
"""

import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from voxtrain.corpora import open_corpora, training_stream
from voxtrain.data.batching import Batch
from voxtrain.data.crops import Cropper, RandomCrops, Speakers
from voxtrain.data.errors import UserError
from voxtrain.loop import train
from voxtrain.model_folder import find_model
from voxtrain.models.embedder import Embedder
from voxtrain.models.margin import MarginConfig, MarginSoftmax
from voxtrain.models.masking import MaskConfig
from voxtrain.optimization import make_optimizer
from voxtrain.processes import make_accelerator, say
from voxtrain.script import run
from voxtrain.speaker.classifier import Classes
from voxtrain.speaker.surroundings import load_surroundings
from voxtrain.speaker.training import Assessment, EmbedderSettings, starting_model


@dataclass
class SpeakerSettings(EmbedderSettings):
    """Train a speaker classifier, for its embeddings.

    Args:
        per_device_train_batch_size: Crops in a batch of one process.
        crop_seconds: Length of a crop. A shorter clip is repeated.
        crops_per_speaker: A speaker with fewer clips than this gives this many crops an epoch all the same.
        keep_classifier: With --init_from, keep the class weights of the speakers that the model knows.
    """

    task: ClassVar[str] = "speaker"

    per_device_train_batch_size: int = 64
    crop_seconds: float = 2.0
    crops_per_speaker: int = 0
    keep_classifier: bool = True
    loss: MarginConfig = field(default_factory=MarginConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("loss.scale loss.sub_centres")
        if self.per_device_train_batch_size < 2 or self.crop_seconds < 0.05:
            raise UserError("--per_device_train_batch_size must be at least 2, and --crop_seconds at least 0.05.")


class Classifier(nn.Module):
    """The embedder and its loss as one module, so that DDP sees all the parameters."""

    def __init__(self, embedder: Embedder, head: MarginSoftmax) -> None:
        super().__init__()
        self.embedder, self.head = embedder, head

    def forward(self, audio: Tensor, labels: Tensor, masks: MaskConfig, strength: Tensor) -> tuple[Tensor, Tensor]:
        return self.head(self.embedder(audio, masks=masks), labels, strength)


def main(settings: SpeakerSettings) -> None:
    accelerator = make_accelerator(settings)

    corpora = open_corpora(settings)
    speakers = Speakers(corpora.train, settings.shared_speaker_ids)
    if len(speakers) < 2:
        raise UserError("--train_data has only one speaker. Give the folder that holds a folder for each speaker.")
    start = starting_model(settings, corpora)
    batch_size, least = settings.per_device_train_batch_size, settings.crops_per_speaker
    crops = RandomCrops(Cropper(speakers, settings.speeds), settings.crop_seconds, batch_size, least)
    stream = training_stream(settings, corpora, speakers.label, crops)
    surroundings = load_surroundings(accelerator, settings)

    classes = Classes([(Path(corpora.train[at].name).name, name) for at, name in speakers.keys], settings.speeds)
    head = MarginSoftmax(settings.loss, len(classes), start.model.config.size)
    say(f"Speakers:   {len(speakers):,}, which at {len(settings.speeds)} speed(s) are {len(classes):,} classes")
    if settings.init_from and settings.keep_classifier:
        known = classes.inherit(head.weight, find_model(settings.init_from))
        say(f"Kept the class weights of {known:,} speakers, and added {len(speakers) - known:,}.")
    model = Classifier(start.model, head).to(accelerator.device)
    plain = copy.deepcopy(model)
    model, optimizer = accelerator.prepare(model, make_optimizer(model, settings))

    def loss(batch: Batch, progress: float) -> dict[str, Tensor]:
        strength = torch.full((), settings.loss.strength(progress), device=accelerator.device)
        losses, correct = model(surroundings(batch.audio), batch.tokens[:, 0], settings.masks, strength)
        return {
            "loss": losses.sum(),
            "accuracy": correct.sum(),
            "margin": strength * settings.loss.margin * len(losses),
        }

    def pictures() -> dict[str, Any]:
        from voxtrain.speaker.pictures import class_cosines

        natural = min(range(len(settings.speeds)), key=lambda at: abs(settings.speeds[at] - 1))
        weights = plain.head.weight.unflatten(0, (len(settings.speeds), -1))[natural, :, 0]
        return {"class_weights": class_cosines(weights), **assessment.attention(stream)}

    assessment = Assessment(settings, corpora, replace(start, model=plain.embedder))
    task = replace(
        assessment.task(stream, loss, plain),
        export=lambda metrics: assessment.files(metrics) | classes.files(plain.head.weight),
        identity=assessment.identity | {"--speeds": settings.speeds, "--loss.sub_centres": settings.loss.sub_centres},
        one_shape=True,
        pictures=pictures,
    )
    train(accelerator, settings, model, optimizer, task)


if __name__ == "__main__":
    run(main, SpeakerSettings)
