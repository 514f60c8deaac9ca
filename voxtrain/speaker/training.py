"""What train_speaker.py and train_ge2e.py share: settings, the starting model, and evaluation."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from voxtrain.corpora import Corpora, early_batches, example_data
from voxtrain.data.batching import Batch
from voxtrain.data.errors import UserError
from voxtrain.data.stream import Stream
from voxtrain.inference import open_model
from voxtrain.models.embedder import WIDTHS, Embedder, EmbedderConfig, Encoder
from voxtrain.models.features import FeatureConfig
from voxtrain.models.masking import MaskConfig
from voxtrain.models.noise import NoiseConfig
from voxtrain.processes import say
from voxtrain.settings import Settings
from voxtrain.speaker.judge import Judge, Scored
from voxtrain.speaker.verifier import Verifier
from voxtrain.task import Evaluation, Report, Task

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class EmbedderSettings(Settings):
    """Settings of both speaker scripts.

    Args:
        encoder: The network.
        channels: Its width, if not the usual one. A multiple of 8.
        embedding_size: The embedding's length, if not the encoder's usual one.
        init_from: Start from this speaker model, whose encoder and features then replace those settings.
        shared_speaker_ids: Take one id in several training corpora for one person.
        speeds: Each of these speeds makes a further speaker of every speaker.
        noise_data: Recordings of noise to mix in.
        rir_data: Room impulse responses to convolve with.
        trials: A trial list for each of --eval_data, in order. A set without one gets trials made from its labels.
    """

    features: FeatureConfig = field(default_factory=lambda: FeatureConfig(mels=80, window_ms=25, normalize="mean"))
    num_train_epochs: float = 10.0
    encoder: Encoder = "ecapa_small"
    channels: int | None = None
    embedding_size: int | None = None
    init_from: str | None = None
    shared_speaker_ids: bool = False
    speeds: list[float] = field(default_factory=lambda: [0.9, 1.0, 1.1])
    noise_data: list[str] = field(default_factory=list)
    rir_data: list[str] = field(default_factory=list)
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    masks: MaskConfig = field(default_factory=lambda: MaskConfig(bands=1, band_width=8, spans=1, span_width=10))
    trials: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("channels noise.minutes")
        self.require_speeds(self.speeds)
        if len(set(self.speeds)) < len(self.speeds):
            raise UserError("--speeds names a speed twice, which would make two speakers of one voice.")
        if (self.channels or 0) % 8 or (self.embedding_size is not None and self.embedding_size < 2):
            raise UserError("--channels must be a multiple of 8, and --embedding_size at least 2.")
        if max(self.noise.share, self.noise.room_share, self.noise.babble_share) > 1:
            raise UserError("--noise.share, --noise.room_share and --noise.babble_share must be at most 1.")
        if self.noise.lowest_snr > self.noise.highest_snr:
            raise UserError("--noise.lowest_snr must be at most --noise.highest_snr.")
        if len(self.trials) > max(len(self.eval_data), not self.train_data):
            raise UserError("Each of --trials needs the corpus that holds its files, in the same place of --eval_data.")


def starting_model(settings: EmbedderSettings, corpora: Corpora) -> Verifier:
    """A new model, or that of `--init_from`, whose architecture then goes into `settings`."""
    heard = frozenset(name for corpus in corpora.train for name in corpus.survey.speakers)
    if settings.init_from is None:
        channels, size = WIDTHS[settings.encoder]
        shape = settings.channels or channels, settings.embedding_size or size
        return Verifier(Embedder(EmbedderConfig(settings.features, settings.encoder, *shape)), heard)
    start: Verifier = open_model(settings.init_from, "cpu", "speaker")
    config = start.model.config
    settings.features, settings.encoder = config.features, config.encoder
    settings.channels, settings.embedding_size = config.channels, config.size
    say(
        f"Starting from {settings.init_from}, with its features and its {config.encoder} of {config.channels} channels."
    )
    return Verifier(start.model.train(), heard | start.heard)


class Assessment:
    """Evaluates, draws and exports `verifier`, whose model is the loop's plain copy."""

    def __init__(
        self,
        settings: EmbedderSettings,
        corpora: Corpora,
        verifier: Verifier,
        more_metrics: Callable[[Scored], dict[str, float]] = lambda _: {},
    ) -> None:
        self.verifier, self.more_metrics, lists = verifier, more_metrics, iter(settings.trials)
        self.judges = {name: Judge(corpus, next(lists, None)) for name, corpus in corpora.evaluation.items()}
        for name, corpus in corpora.evaluation.items():
            if familiar := verifier.heard.intersection(corpus.survey.speakers):
                say(
                    f"{len(familiar)} speakers of '{name}', such as '{min(familiar)}', have the ids of training "
                    "speakers. They flatter its error rate, and are left out of the threshold."
                )
        streams = {name: judge.stream(verifier) for name, judge in self.judges.items()}
        judged_by = [judge.listed[1].fingerprint for judge in list(self.judges.values())[:1] if judge.listed]
        self.evaluation = Evaluation(streams, verifier.describe, self._score, metric="eer", variant="".join(judged_by))
        self.identity = {
            "--encoder": asdict(verifier.model.config),
            "--shared_speaker_ids": settings.shared_speaker_ids,
        }
        data, clips = example_data(corpora)
        calibrate = "" if streams else " --calibrate"
        self.next_steps = (
            f"  voxtrain verify {{model}} {' '.join(clips)}\n  voxtrain evaluate {{model}} {data}{calibrate}"
        )

    def task(self, stream: Stream, loss: Callable[[Batch, float], dict[str, Tensor]], plain: nn.Module) -> Task:
        """`plain` holds the verifier's model."""
        return Task(
            stream=stream,
            loss=loss,
            count=lambda batch: len(batch.clips),
            plain_model=plain,
            evaluation=self.evaluation,
            export=self.files,
            identity=self.identity,
            pictures=lambda: self.attention(stream),
            next_steps=self.next_steps,
        )

    def _score(self, name: str, results: list[dict[str, Any]]) -> Report:
        from voxtrain.speaker import pictures

        scored = self.judges[name].score(results)
        _say_once(f"{name}: {scored.note}.")
        curve, threshold = scored.curve(), scored.threshold(self.verifier.heard)
        if threshold is None:
            _say_once(f"{name} sets no threshold: that takes trials among named speakers who are not in training.")
        figures = {
            "scores": pictures.score_histograms(scored, curve.equal_error()[1]),
            "det": pictures.det_curve(curve),
            "embeddings": pictures.projection(scored),
        }
        return Report(
            curve.metrics() | self.more_metrics(scored) | ({} if threshold is None else {"threshold": threshold}),
            figures,
        )

    def files(self, metrics: dict[str, float]) -> dict[str, Any]:
        """The first evaluation set that has unheard speakers sets the threshold."""
        threshold = next((value for key, value in metrics.items() if key.endswith("/threshold")), None)
        return replace(self.verifier, threshold=threshold).files()

    @torch.no_grad()
    def attention(self, training: Stream) -> dict[str, "Figure"]:
        """A picture of the pooling's attention on the first clip of the first evaluation set, or else of training."""
        from voxtrain.speaker import pictures

        batch = next(early_batches(next(iter(self.evaluation.streams.values()), training)))
        clip = batch.audio[0, : min(batch.clips[0].samples, 6 * training.sample_rate)]
        weights = self.verifier.model.attention(clip[None].to(next(self.verifier.model.parameters()).device))
        return {} if weights is None else {"attention": pictures.attention(weights[0], clip, training.sample_rate)}


_say_once = cache(say)
