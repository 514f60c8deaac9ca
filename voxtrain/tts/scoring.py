"""How good a voice is: its distance from the recordings, its alignments, and what a recogniser hears."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchaudio.functional import create_dct

from voxtrain.asr.scoring import error_rates
from voxtrain.data.audio import Clip
from voxtrain.data.batching import Batch
from voxtrain.data.corpus import Corpus, usable_texts
from voxtrain.data.errors import UnusableRow
from voxtrain.data.spoken import spell_out
from voxtrain.data.stream import Stream, in_one_pass
from voxtrain.data.symbols import read
from voxtrain.data.text import normalize
from voxtrain.hardware import inference_seconds
from voxtrain.inference import open_model
from voxtrain.models.paths import best_path
from voxtrain.tts.targets import Targets, text_inputs
from voxtrain.tts.voice import Voice

CEPSTRA = 13
TOLERANCE = 0.05  # seconds between a boundary and its reference


def mel_cepstral_distortion(first: Tensor, second: Tensor) -> tuple[float, int]:
    """The sum in dB along the DTW path between two `[T, mels]` in log10, and that path's length (Kubichek 1993).

    Coefficients 1 to 13 count. With ln|X| = Σ cₖ cos(kω), a step costs the RMS dB between the smoothed spectra.
    """
    bands = first.shape[1]
    transform = create_dct(min(CEPSTRA + 1, bands), bands, "ortho")[:, 1:] * math.log(10) * math.sqrt(2 / bands)
    distances = torch.cdist(
        first.cpu() @ transform, second.cpu() @ transform, compute_mode="donot_use_mm_for_euclid_dist"
    )
    distances = 10 / math.log(10) * math.sqrt(2) * distances
    path = best_path(-distances[None], torch.tensor([len(first)]), torch.tensor([len(second)]), dtw=True)[0]
    return float((path * distances).sum()), int(path.sum())


class Examiner:
    def __init__(self, voice: Voice, recognizer: str | None) -> None:
        self.voice, self.listener = voice, open_model(recognizer, task="asr") if recognizer else None

    def stream(self, corpus: Corpus, label: str | None, report: Callable[[str], None]) -> Stream:
        """`label` may be a speaker, for rows that name none, or the corpus in speakers' names like `CORPUS/ID`."""
        voice, numbers = self.voice, {name: number for number, name in enumerate(self.voice.speakers)}
        nameless = label if label in numbers else voice.default_speaker

        def speaker(name: str | None) -> int:
            return numbers[nameless] if name is None else numbers.get(f"{label}/{name}", numbers.get(name, -1))

        if len(numbers) > 1 and not corpus.survey.speakers:
            report(f"{corpus.name} names no speakers, so it is spoken as '{nameless}'.")
        if strangers := sum(speaker(name) < 0 for name in corpus.survey.speakers):
            report(f"{strangers} speaker(s) of {corpus.name} are not the model's, and get the mean of its voices.")
        targets = Targets(voice, lambda row: speaker(row.speaker), strict=False)

        def prepare(clip: Clip) -> Clip:
            self._reference(clip := targets(clip))
            return clip

        texts = (read(text, voice.alphabet.config) for text in usable_texts([corpus]))
        if lost := sorted({symbol for reading in texts for symbol in voice.alphabet.encode(reading)[1]}):
            report(f"{corpus.name} has {', '.join(map(repr, lost))}, which the voice cannot say.")
        return in_one_pass(corpus, voice.sample_rate, inference_seconds(voice.model), prepare)

    @staticmethod
    def _reference(clip: Clip) -> np.ndarray | None:
        """The seconds at which the row says that its tokens meet."""
        if clip.row.durations is None:
            return None
        try:
            durations = np.array(clip.row.durations.split(), float)
        except ValueError:
            raise UnusableRow("bad durations: they must be seconds, one for each token") from None
        if len(durations) != len(clip.tokens) - 1 or durations.sum() > 1.1 * clip.seconds + 0.1:
            raise UnusableRow(
                f"bad durations: {len(durations)} adding up to {durations.sum():g} s, for {len(clip.tokens) - 1} "
                f"tokens in {clip.seconds:g} s; give seconds for each token, with --text.units tokens"
            )
        return durations.cumsum()[:-1]

    def predict(self, batch: Batch) -> list[dict[str, Any]]:
        model, results = self.voice.model, []
        mels, frames = model.standard_mels(batch.audio, batch.lengths)
        text = model.encode(*text_inputs(batch))
        paths = model.posterior(text, mels, frames)[0].best()
        rebuilt, (spoken, lengths) = model.raw_mels(model.decode(text, paths, frames)[1]), model.synthesize(text)
        for at, (clip, count, length) in enumerate(zip(batch.clips, frames.tolist(), lengths.tolist(), strict=True)):
            result: dict[str, Any] = {
                "text": clip.row.text,
                "reconstructed_mels": rebuilt[at, :count].cpu().half().numpy(),
                "synthesized_mels": spoken[at, :length].cpu().half().numpy(),
                "distortion": mel_cepstral_distortion(model.raw_mels(mels[at, :count]), spoken[at, :length]),
            }
            if (reference := self._reference(clip)) is not None:
                even = np.arange(1, len(reference) + 1) * clip.seconds / (len(reference) + 1)
                found = np.stack([self.voice.boundaries(paths[at]), even])
                result["boundaries_near"] = np.abs(found - reference) <= TOLERANCE
            if self.listener:
                said = spell_out(clip.row.text or "", self.voice.alphabet.config.language, for_espeak=False)
                (heard,) = self.listener.transcribe([self.voice.to_audio(spoken[at, :length])], self.voice.sample_rate)
                result |= {"reference": normalize(said, "basic"), "hypothesis": normalize(heard, "basic")}
            results.append(result)
        return results

    def metrics(self, results: Sequence[dict[str, Any]]) -> dict[str, float]:
        decibels, steps = np.sum([result["distortion"] for result in results], 0)
        metrics = {"mcd": float(decibels / steps)}
        if near := [result["boundaries_near"] for result in results if "boundaries_near" in result]:
            metrics["alignment_accuracy"], metrics["even_split_accuracy"] = np.concatenate(near, 1).mean(1).tolist()
        return metrics | (error_rates(results) if self.listener else {})
