"""From a corpus's embeddings to scored trials and a threshold."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from voxtrain.data.audio import Clip
from voxtrain.data.corpus import Corpus, Listing
from voxtrain.data.crops import require_speaker
from voxtrain.data.errors import UserError
from voxtrain.data.stream import Stream, in_one_pass
from voxtrain.data.trials import Trials, locate, make_trials, read_trials
from voxtrain.inference import check_length
from voxtrain.speaker.scoring import ErrorCurve, averaged, cosine_scores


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

    def threshold(self, heard: Collection[str]) -> float | None:
        """The equal-error threshold among speakers that the model never heard, if there are enough of them."""
        unseen = np.array([speaker not in heard for speaker in self.speakers])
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
        if isinstance(corpus, Listing):  # other corpora show their paths only with their audio
            rows = list(corpus.labels())
            groups = locate(self.listed[0], ((row.id, str(row.audio)) for row in rows), corpus.root, corpus.name)
            self.wanted = {rows[index].id for group in groups for index in group}

    def stream(self, sample_rate: int) -> Stream:
        def check(clip: Clip) -> None:
            check_length(clip)
            if self.listed is None:
                require_speaker(clip)

        return in_one_pass(self.corpus, sample_rate, check, self.wanted)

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
        return Scored(names, speakers, embeddings, trials, scores, f"{len(scores):,} trials {note}")
