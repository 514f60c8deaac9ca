"""What the commands of all tasks share: finding their input and printing their results."""

import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tqdm import tqdm

from voxtrain.data.batching import Batch
from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.listings import files_below, is_audio
from voxtrain.data.rows import Skip
from voxtrain.display import describe_metrics
from voxtrain.inference import each_file

if TYPE_CHECKING:
    from voxtrain.data.corpus import Corpus

T = TypeVar("T")
FILES_AT_A_TIME = 512  # sorted by length among themselves


def audio_files(names: Sequence[str]) -> list[str]:
    """The files named, and the audio files below the folders named."""
    paths = []
    for name in names:
        found = [os.path.join(name, file) for file in files_below(Path(name)) if is_audio(file)]
        if os.path.isdir(name) and not found:
            raise UserError(f"There is no audio file below {name}.")
        paths += found or [name]
    return paths


def good_results(
    paths: Sequence[str], sample_rate: int, predict: Callable[[Batch], Sequence[T]]
) -> Iterator[tuple[str, T]]:
    """Paths with their results, in order. A bad file is reported and passed over."""
    with tqdm(total=len(paths), unit="file", disable=None, leave=False, delay=1) as bar:
        for at in range(0, len(paths), FILES_AT_A_TIME):
            some = paths[at : at + FILES_AT_A_TIME]
            for path, result in zip(some, each_file(some, sample_rate, predict), strict=True):
                if isinstance(result, UnusableRow):
                    tqdm.write(f"{path}: {result}", sys.stderr)
                else:
                    yield path, result
            bar.update(len(some))


def require_all(done: int, paths: Sequence[str]) -> None:
    if done < len(paths):
        raise UserError(f"{len(paths) - done} of {len(paths)} files could not be used.")


@contextmanager
def new_file(name: str, overwrite: bool) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which takes `name` only if all goes well."""
    if os.path.exists(name) and not overwrite:
        raise UserError(f"{name} exists. Choose another --output, or add --overwrite.")
    if not (path := Path(name)).parent.is_dir():
        raise UserError(f"There is no folder {path.parent} for --output.")
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        yield Path(folder) / path.name
        (Path(folder) / path.name).replace(path)


def refuse_speaker_flags(arguments: Namespace) -> None:
    if arguments.trials or arguments.cohort or arguments.calibrate:
        raise UserError(f"--trials, --cohort and --calibrate are for speaker models, and {arguments.model} is not one.")


def named_corpus(name: str, arguments: Namespace, held_out: bool = True) -> "Corpus":
    from voxtrain.data.sources import open_corpus

    chosen = {role: getattr(arguments, f"{role}_column") for role in ("audio", "text", "speaker")}
    return open_corpus(name, {role: column for role, column in chosen.items() if column}, held_out)


def report_left_out(skipped: Sequence[Skip]) -> None:
    for skip in skipped:
        print(f"left out {skip.where}: {skip.reason}", file=sys.stderr)


def print_metrics(metrics: Mapping[str, Any], skipped: Sequence[Skip], as_json: bool) -> None:
    report_left_out(skipped)
    metrics = {**metrics, "skipped": len(skipped)}
    print(json.dumps(metrics) if as_json else describe_metrics(metrics))
