"""Tell a corpus's training files from those that are held out."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from voxtrain.data.errors import UserError

TRAINING = ("train", "training")
HELD_OUT = ("validation", "valid", "val", "dev", "eval", "evaluation", "test", "testing")
SPLIT_IN_PATH = re.compile(rf"(?<![a-z])({'|'.join(TRAINING + HELD_OUT)})(?![a-z])")


def _named(part: str) -> str | None:
    """The split that a file's or a folder's name says. `train_dev` is one of its own."""
    return "_".join(dict.fromkeys(SPLIT_IN_PATH.findall(part.lower()))) or None


def by_name(files: list[str]) -> dict[str, list[str]]:
    """Where some files name a split, the others are not taken for training ones: they may hold the test rows too."""
    named = [next(filter(None, map(_named, reversed(file.split("/")))), None) for file in files]
    splits: dict[str, list[str]] = {}
    for file, split in zip(files, named, strict=True):
        other = re.sub(r"[-_.\d]*(-of-\d+.*)?$", "", Path(file).stem) or "other"
        splits.setdefault(split or (other if any(named) else "train"), []).append(file)
    return splits


@lru_cache(1024)
def of_folder(folder: str) -> str | None:
    """The split that a clip's folders say, at any depth, as in `LibriSpeech/test-other/367`."""
    named = [split for split in map(_named, folder.split("/")) if split]
    return next((split for split in named if "_" not in split), named[0] if named else None)


def among_clips(paths: Iterable[str]) -> set[str]:
    """The splits of a tree: if most clips lie in one, or `train` lies beside `test`. A speaker may be called Val."""
    folders, counts = Counter(path.rpartition("/")[0].lower() for path in paths), Counter[str | None]()
    places = set()
    for folder, clips in folders.items():
        counts[of_folder(folder)] += clips
        places |= {(folder[: found.start()], found[0]) for found in SPLIT_IN_PATH.finditer(folder)}
    paired = any((above, "train") in places and name in HELD_OUT and above[-1:] in "/" for above, name in places)
    return {split for split in counts if split} if paired or 2 * counts[None] < counts.total() else set()


def choose(name: str, splits: Collection[str], asked: str | None, held_out: bool) -> str:
    usual: Collection[str] = HELD_OUT if held_out else TRAINING
    if "dev" in splits and not any(split in splits for split in TRAINING):
        usual = []  # nothing says which is held out: VoxCeleb trains on `dev`
    for split in [asked] if asked else [*usual, *(splits if len(splits) == 1 else [])]:
        if split in splits:
            return split
    raise UserError(f"{name} has the splits {', '.join(sorted(splits))}. Choose one by ending the name with ':SPLIT'.")


def require_all_shards(name: str, files: Iterable[str]) -> None:
    """Names like `train-00002-of-00007.parquet` say how many there should be."""
    series: dict[tuple[str, int], set[str]] = {}
    for match in filter(None, (re.fullmatch(r"(.*?)(\d+)-of-(\d+)\D.*", file) for file in files)):
        series.setdefault((match[1], int(match[3])), set()).add(match[2])
    for (prefix, total), numbers in series.items():
        if len(numbers) < total:
            raise UserError(
                f"{name} has only {len(numbers)} of the {total} files named {prefix}…-of-…. Copy the rest or, to use "
                f"just these, name them with the pattern 'FOLDER/{prefix}*.parquet'."
            )
