"""A trained speaker model."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from voxtrain.data.batching import Batch
from voxtrain.data.errors import UserError
from voxtrain.hardware import inference_seconds
from voxtrain.inference import Predictor, Recording, Recordings, all_or_error
from voxtrain.model_folder import load_weights, model_files
from voxtrain.models.embedder import Embedder, EmbedderConfig
from voxtrain.models.features import FeatureConfig

SILENCE_DB = -60  # of full scale; a clip whose loudest 20 ms is below this holds no speech


class Verdict(NamedTuple):
    score: float  # cosine
    threshold: float | None  # None until the model is calibrated
    same_speaker: bool | None


@dataclass
class Verifier:
    task: ClassVar[str] = "speaker"

    model: Embedder
    heard: frozenset[str]  # ids of the speakers that it was trained on, who must not set its threshold
    threshold: float | None = None

    @property
    def sample_rate(self) -> int:
        return self.model.config.features.sample_rate

    @property
    def predictor(self) -> Predictor[np.ndarray]:
        return Predictor(self.sample_rate, self.embed_batch, seconds=inference_seconds(self.model))

    def embed(self, audio: Recordings, sample_rate: int | None = None) -> np.ndarray:
        """Of files, or of arrays at `sample_rate`: float32 `[len(audio), size]`.

        Rows are centred and of unit length, so a dot product is a score.
        """
        rows = all_or_error(self.predictor, audio, sample_rate)
        return np.array(rows, np.float32).reshape(len(rows), self.model.config.size)

    def verify(
        self, first: Recording, second: Recording, threshold: float | None = None, sample_rate: int | None = None
    ) -> Verdict:
        """Compare two recordings. Silence is refused: any two silences would match."""
        predictor = Predictor[tuple[np.ndarray, float, str]](self.sample_rate, self._embed_with_loudness)
        results = all_or_error(predictor, [first, second], sample_rate)
        for _, decibels, name in results:
            if decibels < SILENCE_DB:
                raise UserError(f"{name} is silent (never above {SILENCE_DB} dB), so it has no speaker.")
        score, threshold = float(results[0][0] @ results[1][0]), self.threshold if threshold is None else threshold
        return Verdict(score, threshold, None if threshold is None else score >= threshold)

    def embed_batch(self, batch: Batch) -> list[np.ndarray]:
        batch = batch.to(next(self.model.parameters()).device)
        return list(F.normalize(self.model(batch.audio, batch.lengths)).cpu().numpy())

    def _embed_with_loudness(self, batch: Batch) -> list[tuple[np.ndarray, float, str]]:
        loudness, width = [], self.sample_rate // 50
        for audio, clip in zip(batch.audio, batch.clips, strict=True):
            # The ends are left out: resampling turns a constant offset into a step there.
            frames = audio[width : clip.samples - width]
            spread = frames.unfold(0, width, width).std(1).max() if len(frames) >= width else torch.zeros(())
            loudness.append(20 * float(spread.log10()))
        return list(zip(self.embed_batch(batch), loudness, (clip.row.id for clip in batch.clips), strict=True))

    def describe(self, batch: Batch) -> list[dict[str, Any]]:
        """Each clip's embedding, with what trials need to know of it."""
        return [
            {"id": row.id, "path": row.audio, "speaker": row.speaker, "session": row.session, "embedding": embedding}
            for row, embedding in zip((clip.row for clip in batch.clips), self.embed_batch(batch), strict=True)
        ]

    def files(self) -> dict[str, Any]:
        config = asdict(self.model.config) | {"threshold": self.threshold}
        files = model_files(self.task, self.model, config, 'print(model.verify("a.wav", "b.wav"))')
        return files | {"speakers.json": json.dumps(sorted(self.heard))}

    @classmethod
    def load(cls, folder: Path, config: dict[str, Any]) -> "Verifier":
        features = FeatureConfig(**config["features"])
        model = Embedder(EmbedderConfig(features, config["encoder"], config["channels"], config["size"]))
        load_weights(model, folder)
        heard = json.loads((folder / "speakers.json").read_text(encoding="utf-8"))
        return cls(model, frozenset(heard), config["threshold"])
