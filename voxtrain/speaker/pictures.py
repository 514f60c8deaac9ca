"""Pictures of a speaker model."""

from collections import Counter
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from voxtrain.speaker.judge import Scored
from voxtrain.speaker.scoring import ErrorCurve, unit

MOST_CLASSES, MOST_SPEAKERS = 150, 20  # more cannot be told apart by eye
DET_TICKS = [0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6]
probit = np.vectorize(NormalDist().inv_cdf)


def _axes(title: str, x: str, y: str, size: tuple[float, float] = (6, 4.5)) -> tuple[Figure, Any]:
    figure = Figure(size, layout="constrained")
    return figure, figure.add_subplot(title=title, xlabel=x, ylabel=y)


def score_histograms(scored: Scored, threshold: float) -> Figure:
    figure, axes = _axes("Trial scores", "cosine", "density")
    bins, same = np.histogram_bin_edges(scored.scores.astype(float), 80), np.asarray(scored.trials.same)
    for label, scores in ("different speakers", scored.scores[~same]), ("same speaker", scored.scores[same]):
        axes.stairs(np.histogram(scores, bins, density=True)[0], bins, fill=True, alpha=0.6, label=label)
    axes.axvline(threshold, color="black", linestyle="--", label=f"equal errors at {threshold:.3f}")
    axes.legend()
    return figure


def det_curve(curve: ErrorCurve) -> Figure:
    figure, axes = _axes("Detection error trade-off", "false alarms (%)", "misses (%)", (5, 5))
    x, y = (rates.clip(1e-6, 1 - 1e-6) for rates in (curve.false_alarms, curve.misses))
    # Points evenly spread in the log-odds of both rates draw the same line as millions would.
    travelled = np.log(x / (1 - x)) - np.log(y / (1 - y))
    shown = np.unique(np.searchsorted(travelled, np.linspace(travelled[0], travelled[-1], 2000)).clip(0, len(x) - 1))
    axes.plot(probit(x[shown]), probit(y[shown]))
    rate, ticks = curve.equal_error()[0], probit(DET_TICKS)
    axes.plot(*[probit(np.clip(rate, DET_TICKS[0], DET_TICKS[-1]))] * 2, "o", clip_on=False, label=f"EER {rate:.2%}")
    labels, limits = [f"{100 * tick:g}" for tick in DET_TICKS], (ticks[0], ticks[-1])
    axes.set(xticks=ticks, yticks=ticks, xticklabels=labels, yticklabels=labels, xlim=limits, ylim=limits)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def projection(scored: Scored) -> Figure:
    figure, axes = _axes("Embeddings by speaker", "first principal component", "second principal component", (7.5, 5))
    speakers, labels = np.array([str(name) for name in scored.speakers]), Counter(map(str, scored.speakers))
    chosen = {name: np.flatnonzero(speakers == name)[:50] for name, _ in labels.most_common(MOST_SPEAKERS)}
    sample = scored.embeddings[np.concatenate(list(chosen.values()))].astype(float)
    plane = np.linalg.eigh(np.cov(sample.T))[1][:, :-3:-1]
    points = [
        axes.scatter(
            *((scored.embeddings[rows] - sample.mean(0)) @ plane).T, s=14, c=f"C{n % 10}", marker="o^"[n // 10]
        )
        for n, rows in enumerate(chosen.values())
    ]
    for text in figure.legend(
        points, [name[:16] for name in chosen], loc="outside right center", fontsize=8
    ).get_texts():
        text.set_parse_math(False)  # ids are text, even with a $ in them
    return figure


def class_cosines(weights: torch.Tensor) -> Figure:
    """`weights` is `[speakers, size]`."""
    stride = -(-len(weights) // MOST_CLASSES)
    vectors = unit(weights[::stride].detach().cpu().numpy())
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, np.nan)
    figure, axes = _axes(f"Class weights of {len(vectors)} of {len(weights):,} speakers", "speaker", "speaker", (6, 5))
    limit, extent = np.nanmax(np.abs(cosines)), (0, len(weights), len(weights), 0)
    figure.colorbar(axes.imshow(cosines, cmap="RdBu_r", vmin=-limit, vmax=limit, extent=extent), label="cosine")
    return figure


def attention(weights: torch.Tensor, audio: torch.Tensor, sample_rate: int) -> Figure:
    """One clip's `[T, C]` weights, under its loudness."""
    figure, seconds = Figure((8, 5), layout="constrained"), len(audio) / sample_rate
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(1, 3))
    levels = torch.nn.functional.adaptive_avg_pool1d(audio.square()[None].cpu(), len(weights))[0]
    top.plot(np.linspace(0, seconds, len(levels)), 10 * levels.clamp_min(1e-8).log10())
    top.set(title="Pooling attention", ylabel="level (dB)")
    relative = (weights * len(weights)).T.cpu().numpy()
    relative = relative[np.argsort(relative.argmax(1))]
    extent, brightest = (0, seconds, len(relative), 0), np.quantile(relative, 0.99)
    image = bottom.imshow(relative, aspect="auto", extent=extent, vmin=0, vmax=brightest)
    bottom.set(xlabel="seconds", ylabel="channel, by the time of its peak")
    figure.colorbar(image, ax=bottom, label="weight (1 is even)")
    return figure
