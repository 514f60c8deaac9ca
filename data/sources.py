"""Recognise what the user named, and open it as a corpus."""

import glob
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import IterableDataset, load_dataset_builder

from voxtrain.data import listings, tables
from voxtrain.data.corpus import Corpus, Listing, Shards
from voxtrain.data.errors import UserError
from voxtrain.data.rows import find_columns

LAYOUTS = (
    "a NeMo manifest, a CSV or TSV list, a LibriSpeech tree, a Kaldi or LJSpeech folder, a folder of speakers, "
    "Parquet files, or a Hub id (OWNER/NAME[:CONFIG][:SPLIT])"
)
HELD_OUT = ("validation", "valid", "val", "dev", "eval", "evaluation", "test", "testing")
SPLIT_IN_PATH = re.compile(rf"(?<![a-z])(train(?:ing)?|{'|'.join(HELD_OUT)})(?![a-z])")
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+){0,2}")
FILE_NAME = re.compile(r".*\.(jsonl?|parquet|[ct]sv|txt)", re.IGNORECASE)


def open_corpus(name: str, columns: Mapping[str, str] | None = None, held_out: bool = False) -> Corpus:
    """`columns` names unusual columns by role. `held_out` says which split to take where there are several."""
    corpus = _open(name, columns or {}, held_out)
    if not corpus.survey.rows:
        raise UserError(f"{name} has no rows.")
    return corpus


def _open(name: str, columns: Mapping[str, str], held_out: bool) -> Corpus:
    path, split = Path(name).expanduser(), None
    if not path.exists() and (folder := name.rpartition(":")[0]) and os.path.isdir(folder):
        path, split = Path(folder), name.rpartition(":")[2]
    path = path.absolute()
    if path.is_dir():
        return _folder(name, path, split, columns, held_out)
    if path.is_file():
        if path.suffix.lower() in (".jsonl", ".json"):
            return Listing(name, listings.manifest(path, columns), str(path.parent))
        if path.suffix.lower() in (".csv", ".tsv"):
            return _table(name, path, columns)
        if path.name == "wav.scp":
            return Listing(name, listings.kaldi(path.parent), str(path.parent))
        if path.suffix.lower() == ".parquet":
            return _parquet(name, path.parent, [path.name], columns)
        raise UserError(f"Cannot tell what {name} is. Give {LAYOUTS}.")
    # A mistyped local path should not be sent to the Hub.
    if HUB_ID.fullmatch(name) and not FILE_NAME.fullmatch(name) and not os.path.exists(name.split("/")[0]):
        return _hub(name, columns, held_out)
    raise UserError(f"{name} does not exist. Give {LAYOUTS}.")


def _folder(name: str, folder: Path, split: str | None, columns: Mapping[str, str], held_out: bool) -> Corpus:
    if (folder / "wav.scp").exists() and split is None:
        return Listing(name, listings.kaldi(folder), str(folder))
    if split is None and (metadata := [path for path in folder.iterdir() if path.name.lower() == "metadata.csv"]):
        return _table(name, metadata[0], columns)
    files = listings.files_below(folder)
    if splits := _splits([file for file in files if file.lower().endswith(".parquet")]):
        split = _choose_split(name, splits, split, held_out)
        shown = f"{name}:{split}" if len(splits) > 1 and not name.endswith(f":{split}") else name
        return _parquet(shown, folder, splits[split], columns)
    if split is not None:
        raise UserError(f"{name}: only Parquet folders and Hub datasets have splits. Name the split's own folder.")
    if any(file.lower().endswith(".trans.txt") for file in files):
        return Listing(name, listings.librispeech(folder, files), str(folder))
    # Folder names are only a guess at the speakers. Where a list lies beside them, that says more.
    if lists := [
        file for file in files if file.lower().endswith(".jsonl") or file.endswith(("/wav.scp", "/metadata.csv"))
    ]:
        raise UserError(f"{name} holds lists of clips. Name one of them, such as {os.path.join(name, lists[0])}.")
    if any(map(listings.is_audio, files)):
        return Listing(name, listings.speaker_tree(files), str(folder))
    raise UserError(f"Cannot tell what the folder {name} holds. Give {LAYOUTS}.")


def _table(name: str, path: Path, columns: Mapping[str, str]) -> Listing:
    ljspeech = path.name.lower().startswith("metadata") and not columns and tables.is_ljspeech(path)
    return Listing(name, tables.ljspeech(path) if ljspeech else tables.table(path, columns), str(path.parent))


def _splits(files: list[str]) -> dict[str, list[str]]:
    """Where some files name a split, the others are not taken for training ones: they may hold the test rows too."""
    named = [SPLIT_IN_PATH.search(file.lower()) for file in files]
    splits: dict[str, list[str]] = {}
    for file, match in zip(files, named, strict=True):
        other = re.sub(r"[-_.\d]*(-of-\d+.*)?$", "", Path(file).stem) or "other"
        splits.setdefault(match[1] if match else other if any(named) else "train", []).append(file)
    return splits


def _choose_split(name: str, splits: Collection[str], asked: str | None, held_out: bool) -> str:
    wanted = (
        [asked]
        if asked
        else [*(HELD_OUT if held_out else ["train", "training"]), *(splits if len(splits) == 1 else [])]
    )
    for split in wanted:
        if split in splits:
            return split
    raise UserError(f"{name} has the splits {', '.join(splits)}. Choose one by ending the name with ':SPLIT'.")


def _shards(
    name: str,
    dataset: IterableDataset,
    project: Callable[..., IterableDataset],
    chosen: Mapping[str, str],
    root: str,
    places: Sequence[str] = (),
) -> Shards:
    """`project(columns=...)` opens the same rows with fewer columns."""
    present = dataset.column_names or next(dataset.with_format("arrow").iter(1)).column_names
    columns = find_columns(present, chosen, name)
    used = sorted(set(columns.values()))
    light = sorted({column for role, column in columns.items() if role != "audio"}) or [columns["audio"]]
    return Shards(
        name,
        dataset.reshard().select_columns(used),
        project(columns=light).select_columns(light),
        columns,
        root,
        places,
    )


def _parquet(name: str, folder: Path, files: list[str], columns: Mapping[str, str]) -> Shards:
    read = partial(IterableDataset.from_parquet, [glob.escape(str(folder / file)) for file in files])
    try:
        groups = [f"{file}, group {n}" for file in files for n in range(pq.read_metadata(folder / file).num_row_groups)]
        return _shards(name, read(), read, columns, str(folder), groups)
    except (OSError, ValueError, pa.ArrowException) as error:
        raise UserError(f"Cannot read {name} as Parquet: {error}") from None


def _hub(name: str, columns: Mapping[str, str], held_out: bool) -> Shards:
    repo, *rest = name.split(":")

    def read(**options: Any) -> Mapping[str, IterableDataset]:
        builder = load_dataset_builder(repo, rest[0] if len(rest) == 2 else None, **options)
        builder.config.decode_num_threads = 0  # or `datasets` would decode folders of audio, which takes torchcodec
        return builder.as_streaming_dataset()

    try:
        splits = read()
        split = _choose_split(name, splits, rest[-1] if rest else None, held_out)
        dataset = splits[split]

        def project(columns: list[str]) -> IterableDataset:
            return read(columns=columns)[split] if dataset.builder_name == "parquet" else dataset

        return _shards(name if rest else f"{name}:{split}", dataset, project, columns, "")
    except UserError:
        raise
    except Exception as error:  # the Hub's client and `datasets` share no base class for "cannot have it"
        raise UserError(f"{name} is not a local path, and did not open as a Hub dataset: {error}") from None
