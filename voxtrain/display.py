"""Figures as people read them. Rates are fractions in JSON and percentages on screen."""

from collections.abc import Mapping

RATES = ("wer", "cer", "eer", "accuracy")


def describe_metrics(metrics: Mapping[str, float]) -> str:
    parts = []
    for key, value in metrics.items():
        *where, name = key.removeprefix("eval/").split("/")
        if name.endswith(RATES):
            shown = f"{name.upper() if len(name) == 3 else name} {value:.2%}"
        else:
            shown = f"{name} {value:,}" if isinstance(value, int) else f"{name} {value:.4g}"
        parts.append(" ".join([*where, shown]))
    return ", ".join(parts)
