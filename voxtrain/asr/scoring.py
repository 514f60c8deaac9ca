"""Word and character error rates: all errors over all reference words, never a mean of rates."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from voxtrain.data.audio import Clip
from voxtrain.data.corpus import Corpus
from voxtrain.data.errors import UnusableRow
from voxtrain.data.stream import Stream, in_one_pass
from voxtrain.inference import check_length


def scoring_stream(corpus: Corpus, sample_rate: int) -> Stream:
    """Every row with a transcript counts, even one that could not be trained on."""

    def check(clip: Clip) -> None:
        check_length(clip)
        if clip.row.text is None:
            raise UnusableRow("no transcript: if its column has an unusual name, give --text_column")

    return in_one_pass(corpus, sample_rate, check)


@cache
def _metric() -> Any:
    import datasets
    import evaluate  # late: it takes seconds
    import jiwer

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


def error_rates(results: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Of the results of `Recognizer.compare`."""
    references, hypotheses = ([result[key] for result in results] for key in ("reference", "hypothesis"))
    return _metric().compute(predictions=hypotheses, references=references)
