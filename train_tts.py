"""Train a voice from recordings and transcripts. The alignment is a latent variable, so no aligner is needed.

    accelerate launch train_tts.py        # on the synthetic demo corpus
    accelerate launch train_tts.py --config recipes/tts_small.yaml \\
        --train_data voice/train --eval_data dev=voice/dev --output_dir runs/tts
"""

import copy
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from voxtrain.corpora import Corpora, early_batches, example_data, open_corpora, training_stream
from voxtrain.data.batching import Batch, by_seconds
from voxtrain.data.corpus import usable_texts
from voxtrain.data.errors import UserError
from voxtrain.data.symbols import Alphabet, TextConfig
from voxtrain.inference import open_model
from voxtrain.loop import train
from voxtrain.models.bdp_vae import BdpVae, Estimator, NetworkConfig, VaeConfig
from voxtrain.models.mels import MelConfig
from voxtrain.optimization import make_optimizer, rise
from voxtrain.processes import make_accelerator, say
from voxtrain.script import run
from voxtrain.settings import Settings
from voxtrain.task import Evaluation, Report, Sound, Task
from voxtrain.tts.scoring import Examiner
from voxtrain.tts.start import SpeakerNames, grown, start_from_data
from voxtrain.tts.targets import TOKEN_STEP, Targets, text_inputs
from voxtrain.tts.voice import Voice


@dataclass
class TtsSettings(Settings):
    """Train a voice.

    Args:
        batch_seconds: Seconds of audio, padding included, in a batch of one process.
        kl_weight: β, the weight of the KL between the posterior and the prior over paths, once it has risen.
        kl_warmup: Share of the run over which β rises from 0.
        estimator: How the decoder's error reaches the posterior: through its marginals, or by REINFORCE.
        init_from: Start from this voice, whose features, network and text settings then replace those given.
        shared_speaker_ids: Take one id in several training corpora, or no id at all, for one person.
        vocoder: A SpeechT5 HiFi-GAN, from a folder or the Hub, for evaluation's audio. By default Griffin-Lim.
        recognizer: Also evaluate by this recogniser's WER on the synthesised speech: any that voxtrain.load opens.
    """

    task: ClassVar[str] = "tts"

    features: MelConfig = field(default_factory=MelConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    text: TextConfig = field(default_factory=TextConfig)
    num_train_epochs: float = 6.0
    batch_seconds: float = 40.0
    kl_weight: float = 1.0
    kl_warmup: float = 0.1
    estimator: Estimator = "marginals"
    init_from: str | None = None
    shared_speaker_ids: bool = False
    vocoder: str | None = None
    recognizer: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive(
            "batch_seconds features.mels features.hop network.width network.postnet_width network.sharpness"
        )
        net, mels = self.network, self.features
        if net.kernel % 2 == 0 or net.width % 2 or net.postnet_layers < 2:
            raise UserError(
                "--network.kernel must be odd, --network.width even, and --network.postnet_layers 2 or more."
            )
        if not (mels.fmin < mels.fmax <= mels.sample_rate / 2 and 2 * mels.hop <= mels.fft):
            raise UserError("--features needs fmin < fmax <= sample_rate / 2, and a hop of at most half the fft.")


def starting_voice(settings: TtsSettings, corpora: Corpora, names: SpeakerNames) -> Voice:
    """A new voice, or that of `--init_from`, whose architecture then goes into `settings`."""
    old = open_model(settings.init_from, "cpu", "tts") if settings.init_from else None
    if old:
        settings.features, settings.network = old.model.config.features, old.model.config.network
        settings.text = old.alphabet.config
        say(f"Starting from {settings.init_from}, with its features, network and text settings.")
    texts = usable_texts(corpora.train)
    alphabet = (old.alphabet if old else Alphabet([], settings.text)).extended(texts)
    speakers = list(dict.fromkeys([*(old.speakers if old else []), *sorted(names.rows)]))
    sizes = len(alphabet.symbols), len(speakers)
    model = grown(old.model, *sizes) if old else BdpVae(VaeConfig(settings.features, settings.network, *sizes))
    say(f"Text:       {settings.text.units} of {settings.text.language}, {sizes[0]} symbols, {sizes[1]} speaker(s)")
    return Voice(model, alphabet, speakers, default_speaker=names.rows.most_common(1)[0][0])


def main(settings: TtsSettings) -> None:
    accelerator = make_accelerator(settings)

    corpora = open_corpora(settings)
    names = SpeakerNames(corpora.train, settings.shared_speaker_ids)
    voice = starting_voice(settings, corpora, names)
    if settings.vocoder:
        voice.use_vocoder(settings.vocoder)
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(voice.speakers)}
    targets = Targets(voice, lambda row: numbers.get(names.of(row), -1), strict=True)
    stream = training_stream(settings, corpora, targets, lambda clips, _: by_seconds(clips, settings.batch_seconds))

    if not settings.init_from:
        start_from_data(voice.model, stream)
    model = copy.deepcopy(voice.model.to(accelerator.device))
    model, optimizer = accelerator.prepare(model, make_optimizer(model, settings))

    def loss(batch: Batch, progress: float) -> dict[str, Tensor]:
        beta = torch.full((), settings.kl_weight * rise(progress, settings.kl_warmup), device=accelerator.device)
        terms = model(batch.audio, batch.lengths, *text_inputs(batch, TOKEN_STEP), beta, settings.estimator)
        return terms | {"beta": beta * frames(batch)}

    def frames(batch: Batch) -> int:
        return sum(settings.features.frames(clip.samples) for clip in batch.clips)

    def sound(mels: Any) -> Sound:
        return Sound(voice.to_audio(torch.from_numpy(mels).float()), voice.sample_rate)

    def score(name: str, results: list[dict[str, Any]]) -> Report:
        for result in results:  # the loop calls these for the few clips that it shows
            result |= {kind: partial(sound, result[f"{kind}_mels"]) for kind in ("reconstructed", "synthesized")}
        return Report(examiner.metrics(results))

    def pictures() -> dict[str, Any]:
        from voxtrain.tts.pictures import draw

        return draw(voice, next(early_batches(next(iter(streams.values()), stream))))

    examiner = Examiner(voice, settings.recognizer)
    streams = {name: examiner.stream(corpus, name, say) for name, corpus in corpora.evaluation.items()}
    columns = ["text", "reconstructed", "synthesized", *(["hypothesis"] if settings.recognizer else [])]
    task = Task(
        stream=stream,
        loss=loss,
        count=frames,
        plain_model=voice.model,
        evaluation=Evaluation(streams, examiner.predict, score, metric="mcd", sample_columns=columns),
        export=lambda _: voice.files(),
        identity={
            "--network": asdict(settings.network),
            "--text": asdict(settings.text),
            "alphabet": voice.alphabet.symbols,
            "speakers": len(voice.speakers),
        },
        pictures=pictures,
        next_steps='  voxtrain speak {model} "Turn on the kitchen light." --output speech.wav\n'
        f"  voxtrain evaluate {{model}} {example_data(corpora)[0]}",
    )
    train(accelerator, settings, model, optimizer, task)


if __name__ == "__main__":
    run(main, TtsSettings)
