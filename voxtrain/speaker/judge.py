"""From a corpus's embeddings to scored trials and a threshold."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voxtrain.data.audio import Clip
from voxtrain.data.corpus import Corpus
from voxtrain.data.crops import require_speaker
from voxtrain.data.errors import UserError
from voxtrain.data.stream import Stream, in_one_pass
from voxtrain.data.trials import Trials, locate, make_trials, read_trials
from voxtrain.hardware import inference_seconds
from voxtrain.inference import whole
from voxtrain.speaker.scoring import ErrorCurve, averaged, cosine_scores
from voxtrain.speaker.verifier import Verifier


@dataclass
class Scored:
    names: list[str]
    speakers: list[str | None]
    embeddings: np.ndarray  # one for each name
    trials: Trials
    scores: np.ndarray  # plain cosines
    note: str  # how the trials came about

    def curve(self, scores: np.ndarray | None = None) -> ErrorCurve:
        assert self.trials.same is not None
        return ErrorCurve.of(self.scores if scores is None else scores, self.trials.same)

    def threshold(self, heard: Collection[str] | None) -> float | None:
        """The equal-error threshold among speakers that the model never heard, if there are enough of them.

        A clip with no speaker's name might be anyone's. With `heard` None, the user vouches for all.
        """
        unseen = np.array([heard is None or (name is not None and name not in heard) for name in self.speakers])
        fair = unseen[self.trials.pairs].all(1)
        assert self.trials.same is not None
        same = self.trials.same[fair]
        return None if same.all() or not same.any() else ErrorCurve.of(self.scores[fair], same).equal_error()[1]


class Judge:
    """The trials of one corpus: those of a list, or else ones made from its labels. Mistakes show when it is made."""

    def __init__(self, corpus: Corpus, trials: str | None, needs_answers: bool = True) -> None:
        self.corpus, self.source = corpus, trials
        self.listed = read_trials(Path(trials).expanduser()) if trials else None
        self.wanted: set[str] | None = None
        if self.listed is None:
            if len(counts := corpus.survey.speakers) < 2 or max(counts.values()) < 2:
                raise UserError(f"{corpus.name} needs two speakers, one with two clips, to make trials. Give --trials.")
            return
        same = self.listed[1].same
        if needs_answers and (same is None or same.all() or not same.any()):
            raise UserError(f"An error rate needs both same-speaker and different-speaker answers in {trials}.")
        # Look for the clips now, so that a missing one does not wait for the first evaluation.
        rows = (row for row in corpus.rows() if not row.problem)
        clips = [(row.id, row.audio if isinstance(row.audio, str) else "") for row in rows]
        found = [clips[at] for group in locate(self.listed[0], clips, corpus.root, corpus.name) for at in group]
        self.wanted = {identifier for identifier, _ in found}
        if gone := [path for _, path in found if path and "://" not in path and not os.path.exists(path)]:
            raise UserError(f"{trials} needs {gone[0]}, which is missing.")

    def stream(self, verifier: Verifier) -> Stream:
        def check(clip: Clip) -> Clip:
            if self.listed is None:
                require_speaker(clip)
            return whole(clip)

        return in_one_pass(self.corpus, verifier.sample_rate, inference_seconds(verifier.model), check, self.wanted)

    def score(self, results: Sequence[dict[str, Any]]) -> Scored:
        """`results` are those of `Verifier.describe`."""
        results = sorted(results, key=lambda result: result["id"])
        embeddings = np.stack([result["embedding"] for result in results])
        ids, paths, speakers, sessions = ([r[key] for r in results] for key in ("id", "path", "speaker", "session"))
        if self.listed:
            (names, trials), note = self.listed, f"from {self.source}"
            groups = locate(names, zip(ids, paths, strict=True), self.corpus.root, self.corpus.name)
            embeddings, speakers = averaged(embeddings, groups), [speakers[group[0]] for group in groups]
        else:
            names, (trials, across) = ids, make_trials(speakers, sessions)
            note = "made from the labels, with targets " + (
                "across recordings" if across else "that may share a recording, which flatters the error rate"
            )
        scores = cosine_scores(embeddings, trials.pairs)
        targets = "" if trials.same is None else f" ({trials.same.sum():,} same-speaker)"
        return Scored(names, speakers, embeddings, trials, scores, f"{len(scores):,} trials{targets} {note}")
