"""What a script tells the loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from voxtrain.data.batching import Batch
from voxtrain.data.stream import Stream

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Sound(NamedTuple):
    samples: np.ndarray
    sample_rate: int


@dataclass
class Report:
    """One evaluation set's results."""

    metrics: dict[str, float]
    figures: dict[str, "Figure"] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)  # rows of a table; the loop fills it


@dataclass
class Evaluation:
    """Each process runs `predict` on its share of each stream. The main one then has `score` judge all the results."""

    streams: Mapping[str, Stream]
    predict: Callable[[Batch], list[dict[str, Any]]]  # a result for each clip; the loop adds its "id"
    score: Callable[[str, list[dict[str, Any]]], Report]  # of the stream with that name
    metric: str  # lower is better; on the first stream, it picks the best model
    assemble: Callable[[list[dict[str, Any]]], list[dict[str, Any]]] = list  # joins the results of one row's parts
    sample_columns: Sequence[str] = ()  # what the table of samples shows of a result; a function is called for it
    variant: str = ""  # tells apart two ways to judge the first stream, whose scores cannot be compared


@dataclass
class Task:
    stream: Stream
    # Sums over a batch, given the share of the run that is done. "loss" is minimised, and the others are logged.
    loss: Callable[[Batch, float], dict[str, Tensor]]
    # What those sums run over, such as tokens or clips. A step divides by its total over all batches and processes.
    count: Callable[[Batch], int]
    # An unprepared copy of the model. It gets the current weights before `evaluation` and `export` use it.
    plain_model: nn.Module
    evaluation: Evaluation
    # The model folder's files by name, given the evaluation metrics. The loop adds the record of the run.
    export: Callable[[dict[str, float]], dict[str, Any]]
    # What a resumed run may not change, by the name that the user will be told.
    identity: Mapping[str, object]
    unlabeled: Stream | None = None  # each batch of `stream` then carries one of this
    one_shape: bool = False  # whether all whole batches have the same, so that the compiler can count on it
    diagnose: Callable[[Mapping[str, float]], str | None] = lambda _: None  # what logged figures warn of
    pictures: Callable[[], dict[str, "Figure"]] = dict  # of the plain model, at each evaluation and at the end
    next_steps: str = ""  # commands to print at the end; {model} is the model's folder
