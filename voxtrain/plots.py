"""Curves of the logged figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

COLUMNS = 3


def curves(records: Sequence[Mapping[str, Any]]) -> dict[str, Figure]:
    """A figure for each group of metrics (`train`, `eval`, `speed`), with a panel for each metric."""
    groups: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for record in records:
        for key, value in record.items():
            group, _, name = key.partition("/")
            if name and value is not None and group != "layers":  # those have a picture of their own
                groups.setdefault(group, {}).setdefault(name, []).append((record["step"], value))
    figures = {}
    for group, series in groups.items():
        rows, columns = math.ceil(len(series) / COLUMNS), min(COLUMNS, len(series))
        figures[group] = figure = Figure((4 * columns, 2.8 * rows), layout="tight")
        for panel, (name, points) in enumerate(series.items(), 1):
            steps, values = zip(*points, strict=True)
            axes = figure.add_subplot(rows, columns, panel, xlabel="step")
            axes.set_title(name, parse_math=False)
            axes.plot(steps, values, marker="." if len(steps) < 30 else "")
            axes.grid(alpha=0.3)
            if "learning_rate" not in name and 0 < 20 * min(values) < max(values):
                axes.set_yscale("log")
    return figures
