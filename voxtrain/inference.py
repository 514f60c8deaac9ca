"""What all trained models share: being opened, and being run over files and corpora."""

import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from safetensors import SafetensorError

from voxtrain.data.audio import Clip, Decoder, probe
from voxtrain.data.batching import INFERENCE_SECONDS, Batch, by_seconds, load_batch
from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.rows import Row, Skip
from voxtrain.model_folder import find_model, read_config

if TYPE_CHECKING:
    from voxtrain.data.stream import Stream

T = TypeVar("T")
Paths = Sequence[str | os.PathLike[str]]
CLASSES = {
    "asr": ("voxtrain.asr.recognizer", "Recognizer"),
    "speaker": ("voxtrain.speaker.verifier", "Verifier"),
    "tts": ("voxtrain.tts.voice", "Voice"),
}
LONGEST_SECONDS = 1800  # of a clip that is taken whole


def open_model(name: str, device: str | None = None) -> Any:
    folder = find_model(name)
    config = read_config(folder)
    if (task := str(config.get("task"))) not in CLASSES:
        raise UserError(f"{name} is a model for '{task}', which this voxtrain does not know. Upgrade.")
    module, kind = CLASSES[task]
    try:
        opened = getattr(importlib.import_module(module), kind).load(folder, config)
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{name} is damaged or incomplete: {error!r}. Copy the whole folder again.") from None
    try:
        opened.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"--device {device} cannot be used: {error}") from None
    return opened


def check_length(clip: Clip) -> None:
    if clip.seconds > LONGEST_SECONDS:
        raise UnusableRow(f"too long: {clip.seconds:.0f} s, and the limit is {LONGEST_SECONDS} s; cut it into parts")


@torch.no_grad()
def each_file(paths: Paths, sample_rate: int, predict: Callable[[Batch], Sequence[T]]) -> list[T | UnusableRow]:
    """`predict` over files batched by length. The results are in order, with an error in place of a bad file's."""
    if isinstance(paths, str | os.PathLike):
        raise UserError(f"Give a list of paths, even for one file: [{os.fspath(paths)!r}].")
    results: dict[int, T | UnusableRow] = {}
    clips = []
    for index, path in enumerate(os.fspath(path) for path in paths):
        try:
            check_length(clip := probe(Row(path, str(index), path), sample_rate))
            clips.append(clip)
        except UnusableRow as error:
            results[index] = error
    for group in by_seconds(clips, INFERENCE_SECONDS):
        batch = load_batch(group, Decoder())
        results |= {int(skip.where): UnusableRow(skip.reason) for skip in batch.skipped}
        if batch.clips:
            results.update(zip((int(clip.row.where) for clip in batch.clips), predict(batch), strict=True))
    return [results[index] for index in range(len(paths))]


def all_or_error(paths: Paths, results: list[T | UnusableRow]) -> list[T]:
    for path, result in zip(paths, results, strict=True):
        if isinstance(result, UnusableRow):
            raise UserError(f"{os.fspath(path)}: {result}")
    return results  # type: ignore[return-value]


def one_pass(stream: "Stream", limit: float, skipped: list[Skip]) -> Iterator[Batch]:
    """The batches of one epoch, with a progress bar. Rows left out go to `skipped`, up to the share `limit`."""
    from tqdm import tqdm

    from voxtrain.data.feed import Feed
    from voxtrain.data.tally import Tally

    tally = Tally(stream.corpora, limit)
    with tqdm(total=stream.corpora[0].survey.rows, unit="clip", disable=None, leave=False) as bar:
        for batch, _, examined in Feed(stream).deliveries(once=True):
            tally.add(batch.skipped, examined)
            skipped += batch.skipped
            if batch.clips:
                yield batch
            bar.update(len(batch.clips) + len(batch.skipped))
