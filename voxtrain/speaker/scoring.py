"""Cosine scores, AS-norm, EER and minDCF, in time and memory linear in the trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from voxtrain.data.errors import UserError

CHUNK = 4096  # rows at a time, which stay in the cache
P_TARGET = 0.01  # of minDCF; both costs are 1


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)


def averaged(embeddings: np.ndarray, groups: Sequence[Sequence[int]]) -> np.ndarray:
    """The unit-length mean of each group of rows."""
    sizes = np.array([len(group) for group in groups])
    return unit(np.add.reduceat(embeddings[[index for group in groups for index in group]], sizes.cumsum() - sizes))


def cosine_scores(embeddings: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """`[N, size]` of unit length, and `[trials, 2]` indices."""
    chunks = (pairs[at : at + CHUNK] for at in range(0, len(pairs), CHUNK))
    return np.concatenate([np.einsum("ij,ij->i", embeddings[chunk[:, 0]], embeddings[chunk[:, 1]]) for chunk in chunks])


def as_norm(scores: np.ndarray, embeddings: np.ndarray, pairs: np.ndarray, cohort: np.ndarray, top: int) -> np.ndarray:
    """Adaptive symmetric normalisation (Matějka et al. 2017).

    Each side standardises the score by its own `top` highest cohort scores, and the two results are averaged.
    """
    if (top := min(top, len(cohort))) < 2:
        raise UserError("AS-norm needs at least two cohort speakers, and a --cohort_top of 2 or more.")
    spreads, means, others = [], [], torch.from_numpy(cohort).T
    for chunk in torch.from_numpy(embeddings).split(CHUNK):
        spread, mean = torch.std_mean((chunk @ others).topk(top, sorted=False).values, 1, correction=0)
        spreads.append(spread.clamp_min(1e-6))
        means.append(mean)
    return ((scores[:, None] - torch.cat(means).numpy()[pairs]) / torch.cat(spreads).numpy()[pairs]).mean(1)


@dataclass
class ErrorCurve:
    """Error rates when scores at or above each threshold are accepted. Equal scores are never split."""

    thresholds: np.ndarray  # falling, from one that accepts nothing
    misses: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, same: np.ndarray) -> "ErrorCurve":
        if same.all() or not same.any():
            raise UserError(
                "An error rate needs same-speaker and different-speaker trials: at least two speakers, "
                "one of them with two clips."
            )
        order = np.argsort(-scores)
        ordered = scores[order]
        last = np.append(np.flatnonzero(np.diff(ordered)), len(scores) - 1)  # of each run of equal scores
        hits = np.append(0, np.cumsum(same[order])[last])
        alarms = np.append(0, last + 1) - hits
        thresholds = np.append(np.nextafter(ordered[0], np.inf), ordered[last])
        return cls(thresholds, 1 - hits / hits[-1], alarms / alarms[-1])

    def equal_error(self) -> tuple[float, float]:
        """The rate and the threshold where the two errors cross, interpolated between neighbouring points."""
        gap = self.false_alarms - self.misses  # rises from -1 to 1
        rate, threshold = (float(np.interp(0, gap, values)) for values in (self.false_alarms, self.thresholds))
        if (level := np.flatnonzero(gap == 0)).size:  # any threshold down to the next score does as well
            threshold = float(self.thresholds[level[0] : level[0] + 2].mean())
        return rate, threshold

    def min_dcf(self) -> float:
        """Normalised, so that 1 is no better than rejecting everyone."""
        return float((P_TARGET * self.misses + (1 - P_TARGET) * self.false_alarms).min() / P_TARGET)

    def metrics(self) -> dict[str, float]:
        return {"eer": self.equal_error()[0], "min_dcf": self.min_dcf()}
