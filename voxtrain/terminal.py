"""What the commands of all tasks share: finding their input and printing their results."""

import json
import os
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from tqdm import tqdm

from voxtrain.data.errors import UnusableRow, UserError, printable
from voxtrain.data.listings import files_below, is_audio, is_list
from voxtrain.data.rows import Row, Skip, weight_of
from voxtrain.display import describe_metrics
from voxtrain.inference import Predictor, progress_bar

if TYPE_CHECKING:
    from voxtrain.data.corpus import Corpus

T = TypeVar("T")
FILES_AT_A_TIME = 512  # sorted by length among themselves
BYTES_AT_A_TIME = 256 << 20  # where rows hold their audio


class Inputs:
    """The recordings that a command names: files, the audio below folders, and the rows of lists."""

    def __init__(self, names: Sequence[str], arguments: Namespace) -> None:
        self.sources: list[str | Corpus] = []
        for name in names:
            files = files_below(Path(name))
            found = [os.path.join(name, file) for file in files if is_audio(file)]
            if is_list(name) or "wav.scp" in files or (not found and any(map(is_list, files))):
                self.sources.append(named_corpus(name, arguments))
            else:
                self.sources += found or [name]
        self.paths = [source for source in self.sources if isinstance(source, str)]
        self.corpora = [source for source in self.sources if not isinstance(source, str)]
        self.single = self.sources == list(names[:1])
        self.total, self.failed = len(self.paths) + sum(corpus.survey.rows for corpus in self.corpora), 0

    def _groups(self) -> Iterator[list[Row]]:
        rows, held = [], 0
        for source in self.sources:
            for row in [Row(source, "", source)] if isinstance(source, str) else source.rows():
                rows.append(row)
                held += weight_of(row)
                if len(rows) == FILES_AT_A_TIME or held > BYTES_AT_A_TIME:
                    yield rows
                    rows, held = [], 0
        yield rows

    def results(self, predictor: Predictor[T]) -> Iterator[tuple[str, T]]:
        """Paths or ids with their results, in order. A bad recording is reported and passed over."""
        with progress_bar(self.total) as bar:
            for rows in self._groups():
                for row, result in zip(rows, predictor(rows, bar.update), strict=True):
                    # Segments with no id of their own go by their file's name, and need telling apart.
                    name = f"{row.id}#t={row.start:g}" if row.id == row.session else row.id
                    if isinstance(result, UnusableRow):
                        self.failed += 1
                        tqdm.write(printable(f"{name}: {result}"), sys.stderr)
                    else:
                        yield name, result

    def require_all(self) -> None:
        if self.failed:
            raise UserError(f"{self.failed} of {self.total} recordings could not be used.")


@contextmanager
def new_file(name: str, overwrite: bool) -> Iterator[Path]:
    """Yields a scratch path with the same suffix, which takes `name` only if all goes well."""
    if os.path.isdir(name) or name.endswith("/"):
        raise UserError(f"--output {name} is a folder. Name a file.")
    if os.path.exists(name) and not os.path.isfile(name):  # a pipe or a device is written to, never replaced
        yield Path(name)
        return
    if os.path.exists(name) and not overwrite:
        raise UserError(f"{name} exists. Choose another --output, or add --overwrite.")
    if not (path := Path(os.path.realpath(name))).parent.is_dir():
        raise UserError(f"There is no folder {path.parent} for --output.")
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        yield Path(folder) / path.name
        (Path(folder) / path.name).replace(path)


def named_corpus(name: str, arguments: Namespace, held_out: bool = True) -> "Corpus":
    from voxtrain.data.sources import open_corpus

    chosen = {role: getattr(arguments, f"{role}_column") for role in ("audio", "text", "speaker")}
    return open_corpus(
        name, {role: column for role, column in chosen.items() if column}, held_out, arguments.audio_root
    )


def report_left_out(skipped: Sequence[Skip]) -> None:
    for skip in skipped:
        print(printable(f"left out {skip.where}: {skip.reason}"), file=sys.stderr)


def print_metrics(metrics: Mapping[str, Any], skipped: Sequence[Skip], as_json: bool) -> None:
    report_left_out(skipped)
    metrics = {**metrics, "skipped": len(skipped)}
    print(json.dumps(metrics) if as_json else describe_metrics(metrics))
