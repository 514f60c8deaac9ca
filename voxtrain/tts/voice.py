"""A trained voice."""

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxtrain.data.batching import Batch
from voxtrain.data.errors import UserError
from voxtrain.data.symbols import Alphabet, Reading, TextConfig, read, read_sentences
from voxtrain.inference import Predictor, Recording, all_or_error
from voxtrain.model_folder import load_weights, model_files
from voxtrain.models.bdp_vae import BdpVae, NetworkConfig, Text, VaeConfig
from voxtrain.models.mels import MelConfig
from voxtrain.tts.vocoder import load_vocoder

MOST_TOKENS = 2000  # of one sentence
MOST_CELLS = 50_000_000  # frames × tokens of one alignment: about four minutes of speech


class Span(NamedTuple):
    token: str
    start: float  # seconds
    end: float


@dataclass
class Voice:
    task: ClassVar[str] = "tts"

    model: BdpVae
    alphabet: Alphabet
    speakers: list[str]
    default_speaker: str
    vocoder: Any = None  # None: Griffin-Lim

    @property
    def sample_rate(self) -> int:
        return self.model.config.features.sample_rate

    @property
    def device(self) -> torch.device:
        return self.model.mel_mean.device

    def use_vocoder(self, name: str | os.PathLike[str]) -> None:
        """Make audio with a SpeechT5 HiFi-GAN, from a folder or the Hub, in place of Griffin-Lim."""
        self.vocoder = load_vocoder(os.fspath(name), self.model.config.features)

    def speak(
        self, text: str, speaker: str | None = None, speed: float = 1.0, seed: int = 0, temperature: float = 0.0
    ) -> np.ndarray:
        """Float32 samples at `sample_rate`. Symbols that the voice cannot say are left out with a warning.

        At `temperature` 0 the rhythm is the likeliest one. At 1 it varies, by `seed`, as much as the recordings did.
        """
        return np.concatenate(list(self.sentences(text, speaker, speed, seed, temperature)))

    @torch.no_grad()
    def sentences(
        self, text: str, speaker: str | None, speed: float, seed: int, temperature: float
    ) -> Iterator[np.ndarray]:
        """`speak`, a sentence at a time."""
        if not (0.25 <= speed <= 4 and 0 <= temperature <= 3):
            raise UserError("The speed must lie between 0.25 and 4, and the temperature between 0 and 3.")
        generator = torch.Generator().manual_seed(seed % 2**63)
        for tokens in self._tokens(read_sentences(text, self.alphabet.config)):
            if len(tokens) > MOST_TOKENS:
                raise UserError(f"A sentence has {len(tokens):,} symbols, and the limit is {MOST_TOKENS:,}. Split it.")
            noise = temperature * torch.randn(1, len(tokens), generator=generator)
            mels, _ = self.model.synthesize(self._encode(tokens, speaker), speed, noise.to(self.device))
            yield self.to_audio(mels[0])

    @torch.no_grad()
    def to_audio(self, mels: Tensor) -> np.ndarray:
        mels = mels.to(self.device)
        audio = self.model.mels.griffin_lim(mels) if self.vocoder is None else self.vocoder.to(self.device)(mels)
        return (audio / audio.abs().max().clamp_min(1)).cpu().numpy()

    def align(
        self, audio: Recording, text: str, speaker: str | None = None, sample_rate: int | None = None
    ) -> list[Span]:
        """When each token of `text` is said in a file, or in an array at `sample_rate`."""
        (tokens,) = self._tokens([read(text, self.alphabet.config)])

        def spans(batch: Batch) -> list[list[Span]]:
            frames, path = self.model.config.features.frames(batch.clips[0].samples), batch.clips[0].row.id
            if frames < len(tokens):
                raise UserError(f"{path} has {frames} frames, too few for the {len(tokens)} tokens of its text.")
            if frames * len(tokens) > MOST_CELLS:
                raise UserError(f"{path} is too long to align at once. Cut it into parts of up to three minutes.")
            batch = batch.to(self.device)
            mels, lengths = self.model.standard_mels(batch.audio, batch.lengths)
            best = self.model.posterior(self._encode(tokens, speaker), mels, lengths)[0].best()
            times = [0.0, *self.boundaries(best[0]).tolist(), batch.clips[0].seconds]
            return [list(map(Span, self.alphabet.decode(tokens), times, times[1:]))]

        return all_or_error(Predictor[list[Span]](self.sample_rate, spans), [audio], sample_rate)[0]

    def boundaries(self, path: Tensor) -> np.ndarray:
        """The seconds at which the tokens of a `[T, N]` path meet: midway between two frames' centres."""
        durations = path.sum(0).cpu().double().numpy()
        return (durations[durations > 0].cumsum()[:-1] - 0.5) * self.model.config.features.hop / self.sample_rate

    def _tokens(self, readings: Sequence[Reading]) -> list[list[int]]:
        encoded = [self.alphabet.encode(reading) for reading in readings]
        if lost := sorted({symbol for _, symbols in encoded for symbol in symbols}):
            warnings.warn(f"This voice cannot say {', '.join(map(repr, lost))}: left out.", stacklevel=2)
        frame = 0 if self.alphabet.config.units == "tokens" else 2  # START and END
        if not (said := [tokens for tokens, _ in encoded if len(tokens) > frame]):
            raise UserError("The text holds nothing that this voice can say.")
        return said

    def _encode(self, tokens: list[int], speaker: str | None) -> Text:
        if (speaker := self.default_speaker if speaker is None else str(speaker)) not in self.speakers:
            raise UserError(f"There is no speaker '{speaker}'. The model has: {', '.join(self.speakers[:200])}.")
        inputs = [tokens], [len(tokens)], [self.speakers.index(speaker)]
        return self.model.encode(*(torch.tensor(values, device=self.device) for values in inputs))

    def files(self) -> dict[str, Any]:
        config = {"features": asdict(self.model.config.features), "network": asdict(self.model.config.network)}
        names = {"symbols": self.alphabet.symbols, "speakers": self.speakers, "default_speaker": self.default_speaker}
        usage = 'samples = model.speak("Hello.")  # at model.sample_rate'
        return model_files(self.task, self.model, config | {"text": asdict(self.alphabet.config)} | names, usage)

    @classmethod
    def load(cls, folder: Path, config: dict[str, Any]) -> "Voice":
        sizes = len(config["symbols"]), len(config["speakers"])
        model = BdpVae(VaeConfig(MelConfig(**config["features"]), NetworkConfig(**config["network"]), *sizes))
        load_weights(model, folder)
        alphabet = Alphabet(config["symbols"], TextConfig(**config["text"]))
        return cls(model, alphabet, config["speakers"], config["default_speaker"])
