"""Train a QuartzNet speech recogniser with CTC.

    accelerate launch train_asr.py        # on the synthetic demo corpus
    accelerate launch train_asr.py --config recipes/asr_small.yaml \\
        --train_data train.jsonl --eval_data dev=dev.jsonl --output_dir runs/asr
"""

import copy
from dataclasses import asdict, dataclass, field
from typing import ClassVar

from torch import Tensor

from voxtrain.asr.recognizer import Recognizer
from voxtrain.asr.scoring import error_rates, scoring_stream
from voxtrain.asr.targets import Targets
from voxtrain.corpora import example_data, open_corpora, training_stream
from voxtrain.data.batching import Batch, by_seconds
from voxtrain.data.text import Normalizer, Vocabulary, normalize
from voxtrain.loop import train
from voxtrain.models.ctc import CtcConfig, CtcModel, ctc_loss
from voxtrain.models.features import FeatureConfig
from voxtrain.models.masking import MaskConfig
from voxtrain.models.quartznet import LAYOUTS, Size
from voxtrain.optimization import make_optimizer
from voxtrain.processes import make_accelerator
from voxtrain.script import run
from voxtrain.settings import Settings
from voxtrain.task import Evaluation, Report, Task


@dataclass
class AsrSettings(Settings):
    """Train a speech recogniser.

    Args:
        model: The size of QuartzNet.
        batch_seconds: Seconds of audio, padding included, in a batch of one process.
        word_pieces: Learn a byte-pair vocabulary of up to this many tokens; 0 means characters.
        normalizer: "basic" lowers the case of transcripts and drops their punctuation; "none" keeps both.
        speeds: Each time that a clip is read, it is played at one of these speeds.
    """

    task: ClassVar[str] = "asr"

    features: FeatureConfig = field(default_factory=FeatureConfig)
    model: Size = "small"
    batch_seconds: float = 40.0
    word_pieces: int = 256
    normalizer: Normalizer = "basic"
    speeds: list[float] = field(default_factory=lambda: [0.9, 1.0, 1.1])
    masks: MaskConfig = field(default_factory=MaskConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("batch_seconds")
        self.require_speeds(self.speeds)


def main(settings: AsrSettings) -> None:
    accelerator = make_accelerator(settings)

    corpora = open_corpora(settings)
    texts = (normalize(row.text or "", settings.normalizer) for corpus in corpora.train for row in corpus.labels())
    pieces = settings.word_pieces
    vocabulary = Vocabulary.of_pieces(texts, pieces) if pieces else Vocabulary.of_characters(texts)
    config = CtcConfig(settings.features, LAYOUTS[settings.model], len(vocabulary.tokens))
    targets = Targets(vocabulary, settings.normalizer, config, settings.speeds)
    stream = training_stream(settings, corpora, targets, lambda clips, _: by_seconds(clips, settings.batch_seconds))

    model = CtcModel(config).to(accelerator.device)
    recognizer = Recognizer(copy.deepcopy(model), vocabulary, settings.normalizer)
    model, optimizer = accelerator.prepare(model, make_optimizer(model, settings))

    def loss(batch: Batch, progress: float) -> dict[str, Tensor]:
        log_probs, _ = model(batch.audio, batch.lengths, settings.masks)
        frames = [config.frames(clip.samples) for clip in batch.clips]
        return {"loss": ctc_loss(log_probs, frames, batch.tokens, [len(clip.tokens) for clip in batch.clips]).sum()}

    evaluation = Evaluation(
        streams={name: scoring_stream(corpus, stream.sample_rate) for name, corpus in corpora.evaluation.items()},
        predict=recognizer.compare,
        score=lambda _, results: Report(error_rates(results)),
        metric="wer",
        sample_columns=("reference", "hypothesis"),
    )
    data, clips = example_data(corpora)
    task = Task(
        stream=stream,
        loss=loss,
        count=lambda batch: sum(len(clip.tokens) for clip in batch.clips),
        plain_model=recognizer.model,
        evaluation=evaluation,
        export=lambda _: recognizer.files(),
        identity={
            "--model": {"size": settings.model, **asdict(config.layout)},
            "--word_pieces": settings.word_pieces,
            "--normalizer": settings.normalizer,
            "alphabet": " ".join(vocabulary.tokens[2:]),
        },
        next_steps=f"  voxtrain transcribe {{model}} {clips[0]}\n  voxtrain evaluate {{model}} {data}",
    )
    train(accelerator, settings, model, optimizer, task)


if __name__ == "__main__":
    run(main, AsrSettings)
