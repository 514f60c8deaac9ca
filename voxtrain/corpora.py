"""The corpora that a run's settings name."""

import math
import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from voxtrain.data.audio import Clip
from voxtrain.data.batching import Batch
from voxtrain.data.corpus import Corpus
from voxtrain.data.demo import demo_corpus
from voxtrain.data.errors import UserError
from voxtrain.data.feed import Feed
from voxtrain.data.remote import shown
from voxtrain.data.sources import open_corpus
from voxtrain.data.stream import Stream
from voxtrain.processes import say
from voxtrain.settings import Settings


@dataclass
class Corpora:
    train: list[Corpus]
    evaluation: dict[str, Corpus]


def open_named(name: str, settings: Settings, held_out: bool = False) -> Corpus:
    return open_corpus(name, settings.columns, held_out, settings.audio_root)


def open_corpora(settings: Settings) -> Corpora:
    train, evaluation = settings.train_data, settings.eval_data
    if not train:
        say("No --train_data: training on the demo corpus, which is synthetic speech made by espeak-ng.")
        demo = demo_corpus()
        train, evaluation = [str(demo / "train.jsonl")], evaluation or [f"dev={demo / 'dev.jsonl'}"]
    named: dict[str, Corpus] = {}
    for entry in evaluation:
        match = None if os.path.exists(entry) else re.fullmatch(r"(\w[\w.-]*)=(.+)", entry)
        name, source = match.groups() if match else (re.sub(r"[^\w.-]", "_", Path(shown(entry)).absolute().stem), entry)
        if name in named:
            raise UserError(f"Two evaluation sets are called '{name}'. Name them: --eval_data a=DATA b=DATA.")
        named[name] = open_named(source, settings, held_out=True)
    return Corpora([open_named(source, settings) for source in train], named)


def training_stream(
    settings: Settings,
    corpora: Corpora,
    prepare: Callable[[Clip, np.random.Generator], Clip],
    group: Callable[[list[Clip], np.random.Generator], list[list[Clip]]],
) -> Stream:
    return Stream(
        corpora.train,
        settings.features.sample_rate,
        prepare,
        group,
        weights=settings.train_weights or None,
        min_seconds=settings.min_seconds,
        max_seconds=math.inf if settings.max_seconds is None else settings.max_seconds,
        window=settings.shuffle_window,
        seed=settings.seed,
    )


def early_batches(stream: Stream) -> Iterator[Batch]:
    """The same every time. There are none if nothing near the start decodes, which is for the run to report."""
    return (batch for batch, _, _ in islice(Feed(stream).deliveries(), 1000) if batch.clips)


def example_data(corpora: Corpora) -> tuple[str, list[str]]:
    """A corpus and two clips for the commands that a finished run suggests, quoted for the shell."""
    corpus = next(iter(corpora.evaluation.values()), None)
    paths = [row.audio for row in islice(corpus.labels(), 2)] if corpus else []
    clips = [shlex.quote(os.path.normpath(path)) for path in paths if isinstance(path, str) and os.path.isfile(path)]
    return shlex.quote(corpus.name) if corpus else "DATA", clips if len(clips) == 2 else ["A.wav", "B.wav"]
