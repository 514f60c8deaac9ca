"""Layouts that hold their audio: Parquet, WebDataset, `save_to_disk` folders and Hub datasets."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import IterableDataset, load_dataset_builder

from voxtrain.data import remote, splits
from voxtrain.data.corpus import Shards
from voxtrain.data.errors import UserError
from voxtrain.data.rows import find_columns
from voxtrain.data.tars import tar_columns, tar_dataset

SUFFIXES = ".parquet", ".tar", ".tar.gz", ".tgz"
DISK_SHARD_ROWS, MOST_DISK_SHARDS = 100, 512

# Its own retries would come on top of ours, and wait far past the stated time.
datasets.config.STREAMING_READ_MAX_RETRIES = datasets.config.STREAMING_OPEN_MAX_RETRIES = 1
datasets.config.STREAMING_READ_RETRY_INTERVAL = datasets.config.STREAMING_OPEN_RETRY_INTERVAL = 0


def _shards(
    name: str,
    present: Sequence[str],
    project: Callable[[list[str]], IterableDataset],
    chosen: Mapping[str, str],
    root: str,
    places: Sequence[str] = (),
    far: bool = False,
) -> Shards:
    """`project` opens the rows with only some of the `present` columns."""
    columns = find_columns(present, chosen, name)
    used = sorted(set(columns.values()))
    light = sorted({column for role, column in columns.items() if role != "audio"}) or [columns["audio"]]
    dataset, labels = project(used).reshard().select_columns(used), project(light).select_columns(light)
    return Shards(name, dataset, labels, columns, root, places, far)


def open_files(name: str, files: Sequence[str], chosen: Mapping[str, str], root: str) -> Shards:
    """Parquet or tar files, by their whole paths or URLs."""
    shards = _open_files(name, files, chosen, root)
    if not remote.is_url(files[0]):
        shards.shape += f" of {sum(map(os.path.getsize, files)):,} bytes"
    return shards


def _open_files(name: str, files: Sequence[str], chosen: Mapping[str, str], root: str) -> Shards:
    far, top = remote.is_url(files[0]), root.rstrip("/") + "/"
    labels = [remote.shown(file).removeprefix(top) for file in files]
    if not files[0].partition("?")[0].lower().endswith(".parquet"):
        return _shards(name, tar_columns(files), partial(tar_dataset, files), chosen, root, labels)

    def read(columns: list[str] | None = None) -> IterableDataset:
        if far:
            options = {files[0].partition("://")[0]: remote.storage_options(files[0])}
            return IterableDataset.from_parquet(list(files), columns=columns, storage_options=options)
        return IterableDataset.from_parquet([glob.escape(file) for file in files], columns=columns)

    def footer(file: str) -> Any:
        with remote.opened(file) if far else open(file, "rb") as opened:
            return pq.read_metadata(opened)

    try:
        counts = [footer(file).num_row_groups for file in files]
        places = [f"{label}, group {n}" for label, count in zip(labels, counts, strict=True) for n in range(count)]
        work = partial(_shards, name, footer(files[0]).schema.to_arrow_schema().names, read, chosen, root, places, far)
        return remote.patiently(name, work, exists=True) if far else work()
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {name} as Parquet: {error}") from None


def open_saved(name: str, folder: Path, chosen: Mapping[str, str], root: str) -> Shards:
    """What `Dataset.save_to_disk` wrote. It is mapped, not loaded."""
    try:
        saved = datasets.Dataset.load_from_disk(str(folder), keep_in_memory=False).with_format(None)
    except (OSError, ValueError, KeyError, TypeError, IndexError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {name} as a saved dataset: {error}") from None
    shards = max(1, min(len(saved) // DISK_SHARD_ROWS, MOST_DISK_SHARDS))
    return _shards(
        name, saved.column_names, lambda c: saved.select_columns(c).to_iterable_dataset(shards), chosen, root
    )


def open_hub(name: str, chosen: Mapping[str, str], held_out: bool, root: str | None) -> Shards:
    repo, *rest = name.split(":")
    root = root or f"hf://datasets/{repo}"

    def builder(**options: Any) -> Any:
        made = load_dataset_builder(repo, rest[0] if len(rest) == 2 else None, **options)
        made.config.decode_num_threads = 0  # or `datasets` would decode folders of audio, which takes torchcodec
        return made

    try:
        plain = builder()
        split = splits.choose(name, [str(key) for key in plain.config.data_files], rest[-1] if rest else None, held_out)
        shown = name if rest else f"{name}:{split}"
        if plain.name == "webdataset":
            return open_files(shown, [str(file) for file in plain.config.data_files[split]], chosen, root)
        dataset = plain.as_streaming_dataset()[split]

        def project(columns: list[str]) -> IterableDataset:
            return builder(columns=columns).as_streaming_dataset()[split] if plain.name == "parquet" else dataset

        present = dataset.column_names or next(dataset.with_format("arrow").iter(1)).column_names
        return _shards(shown, present, project, chosen, root, far=True)
    except UserError:
        raise
    except Exception as error:  # the Hub's client and `datasets` share no base class for "cannot have it"
        raise UserError(f"{name} is not a local path, and did not open as a Hub dataset: {error}") from None
