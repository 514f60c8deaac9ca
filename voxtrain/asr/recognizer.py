"""A trained recogniser: ours, or one of transformers'."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from voxtrain.asr.chunks import Chunk, Transcript, cut, join
from voxtrain.asr.decoding import BeamSearch, Piece, greedy
from voxtrain.data.batching import Batch
from voxtrain.data.errors import UserError
from voxtrain.data.text import Normalizer, Vocabulary
from voxtrain.hardware import inference_seconds
from voxtrain.inference import Predictor, Recordings, all_or_error
from voxtrain.model_folder import CONFIG, load_weights, model_files
from voxtrain.models.conformer import ConformerLayout
from voxtrain.models.ctc import Acoustic, CtcConfig, CtcModel
from voxtrain.models.features import FeatureConfig
from voxtrain.models.pretrained import Pretrained
from voxtrain.models.quartznet import Layout

USAGE = 'print(model.transcribe(["clip.wav"]))'


@dataclass
class Recognizer:
    task: ClassVar[str] = "asr"

    model: Acoustic
    vocabulary: Vocabulary
    normalizer: Normalizer
    search: BeamSearch | None = None  # None: greedy

    @property
    def sample_rate(self) -> int:
        return self.model.sample_rate

    @property
    def predictor(self) -> Predictor[Transcript]:
        return Predictor(self.sample_rate, self.hear, cut, join, inference_seconds(self.model))

    def transcribe(self, audio: Recordings, sample_rate: int | None = None) -> list[str]:
        """The words in each audio file, or in each array at `sample_rate`. Any length, rate and channel count do."""
        return [transcript.text for transcript in self.transcribe_words(audio, sample_rate)]

    def transcribe_words(self, audio: Recordings, sample_rate: int | None = None) -> list[Transcript]:
        """`transcribe`, with each word's time and confidence."""
        return all_or_error(self.predictor, audio, sample_rate)

    def use_language_model(
        self, arpa: str | os.PathLike[str], weight: float = 0.5, word_bonus: float = 1.0, beam: int = 32
    ) -> None:
        """Decode by beam search with this n-gram model of words, in place of greedily."""
        self.search = BeamSearch(self.vocabulary, os.fspath(arpa), weight, word_bonus, beam)

    def hear(self, batch: Batch) -> list[Chunk]:
        batch, step = batch.to(next(self.model.parameters()).device), self.model.hop / self.sample_rate
        log_probs, frames = self.model(batch.audio, batch.lengths)
        chunks = []
        for clip, own, count in zip(batch.clips, log_probs.cpu().numpy(), frames.tolist(), strict=True):
            pieces = self.search(own[:count]) if self.search else greedy(own[:count], self.vocabulary)
            start, end = clip.first / clip.file_rate, (clip.first + clip.frames) / clip.file_rate
            timed = [Piece(text, start + a * step, min(start + b * step, end), sure) for text, a, b, sure in pieces]
            chunks.append(Chunk(start, end, timed))
        return chunks

    def files(self) -> dict[str, Any]:
        text = {"normalizer": self.normalizer}
        if isinstance(self.model, Pretrained):
            from voxtrain.asr.pretrained import their_files

            theirs = their_files(self.model, self.vocabulary)
            return theirs | model_files(self.task, self.model.network, theirs[CONFIG] | text, USAGE)
        assert isinstance(self.model, CtcModel)
        files = model_files(self.task, self.model, asdict(self.model.config) | text, USAGE)
        return files | {"tokenizer.json": self.vocabulary.tokenizer.to_str(pretty=True)}

    @classmethod
    def load(cls, folder: Path, config: dict[str, Any], dropout: float = 0.0, untaught: bool = False) -> "Recognizer":
        """With `untaught`, a network that has only heard audio opens too, with an empty alphabet."""
        if "model_type" in config:
            from voxtrain.asr.pretrained import open_pretrained

            network, vocabulary = open_pretrained(folder, config, dropout)
            if vocabulary is None:
                if not untaught:
                    raise UserError(f"{folder} was never trained on text. Fine-tune it with train_asr.py --init_from.")
                network.rewire_head([0, 1])
            return cls(network, vocabulary or Vocabulary.of_characters([]), config.get("normalizer", "basic"))
        layout = (ConformerLayout if "heads" in config["layout"] else Layout)(**config["layout"])
        model = CtcModel(CtcConfig(FeatureConfig(**config["features"]), layout, config["outputs"]), dropout)
        load_weights(model, folder)
        return cls(model, Vocabulary.load(folder / "tokenizer.json"), config["normalizer"])
