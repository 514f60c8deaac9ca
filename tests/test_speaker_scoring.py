import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

from voxtrain.data.errors import UserError
from voxtrain.data.trials import Trials
from voxtrain.speaker import scoring
from voxtrain.speaker.classifier import Classes
from voxtrain.speaker.judge import Scored
from voxtrain.speaker.scoring import ErrorCurve, as_norm, averaged, cosine_scores, unit


@pytest.mark.parametrize("decimals", [0, 1, 6], ids=["heavy ties", "ties", "no ties"])
@pytest.mark.parametrize("seed", range(8))
def test_eer_and_min_dcf_match_scikit_learn(seed, decimals):
    rng = np.random.default_rng(seed)
    same = np.append(rng.random(rng.integers(5, 900)) < 0.3, [True, False])
    scores = (rng.normal(size=len(same)) + 2 * same).round(decimals).astype(np.float32)
    false_alarms, hits, _ = roc_curve(same, scores, drop_intermediate=False)
    # The ROC as a path, so that vertical stretches interpolate too.
    along = np.arange(len(hits))
    crossing = brentq(lambda t: np.interp(t, along, false_alarms) - np.interp(t, along, 1 - hits), 0, along[-1])
    expected = {"eer": np.interp(crossing, along, false_alarms), "min_dcf": (1 - hits + 99 * false_alarms).min()}
    assert ErrorCurve.of(scores, same).metrics() == pytest.approx(expected, abs=1e-9)


def test_equal_scores_are_chance_and_separate_ones_get_a_threshold_in_the_gap():
    same = np.array([True, True, False, False])
    assert ErrorCurve.of(np.ones(4), same).metrics() == {"eer": 0.5, "min_dcf": 1.0}
    assert ErrorCurve.of(np.array([0.9, 0.8, 0.2, 0.1]), same).equal_error() == (0, 0.5)
    with pytest.raises(UserError, match="different-speaker"):
        ErrorCurve.of(np.ones(2), same[:2])


def test_as_norm_matches_its_formula_across_chunks(monkeypatch):
    monkeypatch.setattr(scoring, "CHUNK", 7)
    rng = np.random.default_rng(0)
    embeddings, cohort, pairs = (
        unit(rng.normal(size=(20, 6))),
        unit(rng.normal(size=(15, 6))),
        rng.integers(20, size=(30, 2)),
    )
    expected = []
    for sides in embeddings[pairs]:
        tops = [np.sort(cohort @ side)[-4:] for side in sides]
        expected.append(np.mean([(sides[0] @ sides[1] - top.mean()) / top.std() for top in tops]))
    assert as_norm(cosine_scores(embeddings, pairs), embeddings, pairs, cohort, 4) == pytest.approx(expected)


def test_an_array_is_the_mean_of_its_channels():
    assert averaged(np.eye(3), [[2], [0, 1]]) == pytest.approx(np.array([[0, 0, 1], [0.5**0.5, 0.5**0.5, 0]]))


def test_training_speakers_take_no_part_in_the_threshold():
    trials = Trials(np.array([[0, 1], [0, 2], [3, 4], [0, 3]]), np.array([True, False, True, False]))
    scored = Scored([], list("aabcc"), np.zeros(0), trials, np.array([0.4, 0.2, 0.99, 0.9]), "")
    assert scored.threshold({"c"}) == pytest.approx(0.3)
    assert scored.threshold({"a"}) is None
    scored.speakers = [None] * 5
    assert scored.threshold(set()) is None and scored.threshold(None) is not None


def test_fine_tuning_keeps_the_class_weights_of_known_speakers(tmp_path):
    old, weights = Classes([("x", "1"), ("y", "1"), ("x", "2")], [0.9, 1.0]), torch.randn(6, 1, 4)
    for name, content in old.files(weights).items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    new, fresh = Classes([("renamed", "2"), ("z", "1"), ("y", "1"), ("z", "3")], [1.0, 1.1]), torch.zeros(8, 1, 4)
    assert new.inherit(fresh, tmp_path) == 2
    expected = torch.zeros(8, 1, 4)
    expected[0], expected[2] = weights[5], weights[4]
    assert torch.equal(fresh, expected)
