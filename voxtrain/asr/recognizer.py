"""A trained recogniser."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar

from voxtrain.data.batching import Batch
from voxtrain.data.text import Normalizer, Vocabulary, normalize
from voxtrain.inference import Paths, all_or_error, each_file
from voxtrain.model_folder import load_weights, model_files
from voxtrain.models.ctc import CtcConfig, CtcModel, greedy_decode
from voxtrain.models.features import FeatureConfig
from voxtrain.models.quartznet import Layout


@dataclass
class Recognizer:
    task: ClassVar[str] = "asr"

    model: CtcModel
    vocabulary: Vocabulary
    normalizer: Normalizer

    @property
    def sample_rate(self) -> int:
        return self.model.config.features.sample_rate

    def transcribe(self, paths: Paths) -> list[str]:
        """The words in each audio file, which may have any rate and channel count."""
        return all_or_error(paths, each_file(paths, self.sample_rate, self.transcribe_batch))

    def transcribe_batch(self, batch: Batch) -> list[str]:
        batch = batch.to(next(self.model.parameters()).device)
        return [self.vocabulary.decode(ids) for ids in greedy_decode(*self.model(batch.audio, batch.lengths))]

    def compare(self, batch: Batch) -> list[dict[str, Any]]:
        """What was said and what was heard, for each clip."""
        return [
            {"reference": normalize(clip.row.text or "", self.normalizer), "hypothesis": heard}
            for clip, heard in zip(batch.clips, self.transcribe_batch(batch), strict=True)
        ]

    def files(self) -> dict[str, Any]:
        config = asdict(self.model.config) | {"normalizer": self.normalizer}
        files = model_files(self.task, self.model, config, 'print(model.transcribe(["clip.wav"]))')
        return files | {"tokenizer.json": self.vocabulary.tokenizer.to_str(pretty=True)}

    @classmethod
    def load(cls, folder: Path, config: dict[str, Any]) -> "Recognizer":
        model = CtcModel(CtcConfig(FeatureConfig(**config["features"]), Layout(**config["layout"]), config["outputs"]))
        load_weights(model, folder)
        return cls(model, Vocabulary.load(folder / "tokenizer.json"), config["normalizer"])
