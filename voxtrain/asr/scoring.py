"""Word and character error rates: all errors over all reference words, never a mean of rates."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jiwer
import numpy as np

from voxtrain.asr.chunks import cut, join
from voxtrain.asr.recognizer import Recognizer
from voxtrain.data.audio import Clip
from voxtrain.data.batching import Batch
from voxtrain.data.corpus import Corpus
from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.stream import Stream, in_one_pass
from voxtrain.data.text import normalize
from voxtrain.hardware import inference_seconds

Results = Sequence[Mapping[str, Any]]  # each with a "reference" and a "hypothesis"
RESAMPLES = 2000


@dataclass
class Examiner:
    recognizer: Recognizer

    def stream(self, corpus: Corpus) -> Stream:
        """Every row with a transcript counts, even one that could not be trained on."""

        if not any(normalize(text, self.recognizer.normalizer) for text in corpus.texts()):
            raise UserError(f"{corpus.name} has no words to score. Name the transcripts' column with --text_column.")

        def prepare(clip: Clip) -> Clip:
            if clip.row.text is None:
                raise UnusableRow("no transcript: if its column has an unusual name, give --text_column")
            cut(clip)  # refuses what is past its limit
            return clip

        seconds = inference_seconds(self.recognizer.model)
        return in_one_pass(corpus, self.recognizer.sample_rate, seconds, prepare, cut=cut)

    def predict(self, batch: Batch) -> list[dict[str, Any]]:
        return [
            {"id": clip.row.id, "where": clip.row.where, "parts": clip.parts, "text": clip.row.text, "chunk": chunk}
            for clip, chunk in zip(batch.clips, self.recognizer.hear(batch), strict=True)
        ]

    def assemble(self, predictions: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        """What was said and what was heard in each row. One with an unreadable chunk has been reported, and is out."""
        rows: dict[str, list[dict[str, Any]]] = {}
        for prediction in predictions:
            rows.setdefault(prediction["where"], []).append(prediction)
        normalizer, results = self.recognizer.normalizer, []
        for parts in (parts for parts in rows.values() if len(parts) == parts[0]["parts"]):
            texts = {"reference": parts[0]["text"], "hypothesis": join([part["chunk"] for part in parts]).text}
            shown = next((part for part in parts if "recording" in part), parts[0])
            results.append(shown | {key: normalize(text, normalizer) for key, text in texts.items()})
        return results

    def unknown_characters(self, texts: Iterable[str]) -> Counter[str]:
        """Those of the normalised texts that the model cannot write."""
        normalizer, letters = self.recognizer.normalizer, "".join(self.recognizer.vocabulary.spellings)
        known = {" ", *letters, *(letters.lower() if normalizer == "basic" else "")}
        return Counter(
            character for text in texts for character in normalize(text, normalizer) if character not in known
        )


def describe_unknown(name: str, unknown: Counter[str]) -> str:
    listed = ", ".join(f"{character!r} × {count}" for character, count in unknown.most_common(20))
    return f"{name} has {len(unknown)} character(s) that the model cannot write, and they count as errors: {listed}."


@cache
def _metric() -> Any:
    import datasets
    import evaluate  # late: it takes seconds

    class ErrorRates(evaluate.Metric):
        """Kept here because `evaluate.load("wer")` would download a script and run it."""

        def _info(self) -> evaluate.MetricInfo:
            text = datasets.Value("string")
            features = datasets.Features(predictions=text, references=text)
            return evaluate.MetricInfo(description="WER and CER", citation="", features=features)

        def _compute(self, predictions: list[str], references: list[str]) -> dict[str, float]:
            references, predictions = list(references), list(predictions)
            return {"wer": float(jiwer.wer(references, predictions)), "cer": float(jiwer.cer(references, predictions))}

    return ErrorRates(keep_in_memory=True)


def error_rates(results: Results) -> dict[str, float]:
    references, hypotheses = ([result[key] for result in results] for key in ("reference", "hypothesis"))
    return _metric().compute(predictions=hypotheses, references=references)


def analyze(results: Results, worst: int) -> dict[str, Any]:
    """The kinds of word errors, a 95% interval of the WER, and the utterances with the most errors.

    The interval is a bootstrap over utterances (Bisani and Ney 2004), so one utterance has none.
    """
    results = sorted(results, key=lambda result: (result["id"], result["reference"], result["hypothesis"]))
    aligned = (jiwer.process_words(result["reference"], result["hypothesis"]) for result in results)
    counts = np.array([(each.substitutions, each.insertions, each.deletions) for each in aligned])
    errors, words = counts.sum(1), np.array([len(result["reference"].split()) for result in results])
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(results), size=len(results)) for _ in range(RESAMPLES))
    rates = [errors[draw].sum() / max(1, words[draw].sum()) for draw in draws]
    return {
        "utterances": len(results),
        "words": int(words.sum()),
        **dict(zip(("substitutions", "insertions", "deletions"), counts.sum(0).tolist(), strict=True)),
        "wer_interval": np.quantile(rates, [0.025, 0.975]).tolist() if len(results) > 1 else None,
        "worst": [
            {key: results[at][key] for key in ("id", "reference", "hypothesis")} | {"errors": int(errors[at])}
            for at in np.lexsort((words, -errors))[:worst]
            if errors[at]
        ],
    }
