"""`voxtrain embed`, `verify`, `score` and `evaluate` for a speaker model."""

import json
import os
import shlex
import sys
from argparse import Namespace
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from voxtrain import storage
from voxtrain.data.errors import UserError, printable
from voxtrain.data.rows import Skip
from voxtrain.hardware import inference_seconds
from voxtrain.inference import one_pass, whole
from voxtrain.model_folder import CONFIG, find_model, read_config
from voxtrain.speaker.scoring import as_norm, averaged
from voxtrain.speaker.verifier import Verifier
from voxtrain.terminal import (
    Inputs,
    named_corpus,
    new_file,
    print_metrics,
    report_left_out,
)

if TYPE_CHECKING:
    from voxtrain.data.stream import Stream
    from voxtrain.speaker.judge import Scored


def embed(model: Verifier, arguments: Namespace) -> None:
    inputs = Inputs(arguments.audio, arguments)
    with new_file(arguments.output, arguments.overwrite) if arguments.output else nullcontext() as output:
        results = list(inputs.results(model.predictor))
        if output:
            with output.open("wb") as file:
                np.savez(file, paths=[path for path, _ in results], embeddings=[vector for _, vector in results])
    if arguments.json:
        print(json.dumps([{"path": path, "embedding": vector.tolist()} for path, vector in results]))
    elif not arguments.output:
        for path, vector in results:
            print(printable(path), " ".join(f"{value:.6f}" for value in vector), sep="\t")
    inputs.require_all()


def verify(model: Verifier, arguments: Namespace) -> None:
    verdict = model.verify(arguments.audio[0], arguments.audio[1], arguments.threshold)
    if arguments.json:
        print(json.dumps(verdict._asdict()))
    elif verdict.threshold is None:
        print(f"score {verdict.score:.4f}")
    else:
        decision = "same speaker" if verdict.same_speaker else "different speakers"
        print(f"score {verdict.score:.4f}, threshold {verdict.threshold:.4f}: {decision}")
    if verdict.threshold is None:
        print(
            "This model has no threshold, so there is no decision. To calibrate it on speakers that it was not "
            f"trained on: voxtrain evaluate {shlex.quote(arguments.model)} DATA --calibrate",
            file=sys.stderr,
        )


def score(model: Verifier, arguments: Namespace) -> None:
    scored, scores, skipped = _score(model, arguments, needs_answers=False)
    report_left_out(skipped)
    names = np.array(scored.names, object)[scored.trials.pairs]
    rows = zip(names[:, 0], names[:, 1], map(float, scores), strict=True)
    if not arguments.json:
        sys.stdout.writelines(f"{enrol}\t{test}\t{value:.6f}\n" for enrol, test, value in rows)
        return
    for number, (enrol, test, value) in enumerate(rows):  # one list, never all in memory
        print("," if number else "[", json.dumps({"enrol": enrol, "test": test, "score": value}))
    print("]")


def evaluate(model: Verifier, arguments: Namespace) -> None:
    if arguments.calibrate and not os.path.isdir(os.path.expanduser(arguments.model)):
        raise UserError("--calibrate writes to the model's folder. Download the model, and give that folder.")
    scored, scores, skipped = _score(model, arguments, needs_answers=True)
    heard = None if arguments.new_speakers else model.heard
    metrics: dict[str, Any] = scored.curve(scores).metrics()
    if arguments.cohort:
        metrics |= {f"cosine/{name}": value for name, value in scored.curve().metrics().items()}
    if heard and (familiar := heard.intersection(scored.speakers)):
        print(
            f"{len(familiar)} of these speakers, such as '{min(familiar)}', have the ids of training speakers. They "
            "flatter the error rate, and are left out of the threshold. If they are other people, add --new_speakers.",
            file=sys.stderr,
        )
    if (threshold := scored.threshold(heard)) is not None:
        metrics["threshold"] = threshold
    print_metrics(metrics | {"trials": len(scores)}, skipped, arguments.json)
    if arguments.calibrate:
        if threshold is None:
            raise UserError(
                "No threshold was stored: it takes trials among named speakers that the model has not heard. "
                "If you know that these are other people, add --new_speakers."
            )
        folder = find_model(arguments.model)
        storage.write_text(folder / CONFIG, json.dumps(read_config(folder) | {"threshold": threshold}, indent=1))
        print(f"Stored the threshold in {folder / CONFIG}.", file=sys.stderr)


def _score(model: Verifier, arguments: Namespace, needs_answers: bool) -> tuple["Scored", np.ndarray, list[Skip]]:
    """The trials, their final scores, and the rows left out."""
    from voxtrain.data.stream import in_one_pass
    from voxtrain.speaker.judge import Judge

    skipped: list[Skip] = []

    @torch.no_grad()
    def describe(stream: "Stream") -> list[dict[str, Any]]:
        return [
            row for batch in one_pass(stream, arguments.max_unusable_share, skipped) for row in model.describe(batch)
        ]

    judge = Judge(named_corpus(arguments.data, arguments), arguments.trials, needs_answers)
    cohorts = [named_corpus(name, arguments, held_out=False) for name in arguments.cohort]
    scored = judge.score(describe(judge.stream(model)))
    print(scored.note, file=sys.stderr)
    if not cohorts:
        return scored, scored.scores, skipped
    members = []
    for corpus in cohorts:  # a member is a speaker's mean embedding, or a clip where speakers are not named
        results = describe(in_one_pass(corpus, model.sample_rate, inference_seconds(model.model), whole))
        groups = dict[object, list[int]]()
        for index, result in enumerate(results):
            groups.setdefault(result["speaker"] or index, []).append(index)
        members.append(averaged(np.stack([result["embedding"] for result in results]), list(groups.values())))
    cohort = np.concatenate(members)
    return scored, as_norm(scored.scores, scored.embeddings, scored.trials.pairs, cohort, arguments.cohort_top), skipped
