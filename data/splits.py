"""Tell a corpus's training files from those that are held out."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from voxtrain.data.errors import UserError

HELD_OUT = ("validation", "valid", "val", "dev", "eval", "evaluation", "test", "testing")
SPLIT_IN_PATH = re.compile(rf"(?<![a-z])(train(?:ing)?|{'|'.join(HELD_OUT)})(?![a-z])")


def by_name(files: list[str]) -> dict[str, list[str]]:
    """Where some files name a split, the others are not taken for training ones: they may hold the test rows too."""
    named = [SPLIT_IN_PATH.search(file.lower()) for file in files]
    splits: dict[str, list[str]] = {}
    for file, match in zip(files, named, strict=True):
        other = re.sub(r"[-_.\d]*(-of-\d+.*)?$", "", Path(file).stem) or "other"
        splits.setdefault(match[1] if match else other if any(named) else "train", []).append(file)
    return splits


def by_folder(files: Iterable[str]) -> dict[str, list[str]]:
    """The top folders of each split, such as `train-clean-100` and `test-other`, where the top folders are splits."""
    folders = sorted({file.partition("/")[0] for file in files if "/" in file})
    splits = by_name(named := [folder for folder in folders if SPLIT_IN_PATH.match(folder.lower())])
    # Among many speakers, one may be called Val or Dev.
    return splits if 2 * len(named) > len(folders) or (len(splits) > 1 and "train" in splits) else {}


def choose(name: str, splits: Collection[str], asked: str | None, held_out: bool) -> str:
    usual = [*(HELD_OUT if held_out else ["train", "training"]), *(splits if len(splits) == 1 else [])]
    for split in [asked] if asked else usual:
        if split in splits:
            return split
    raise UserError(f"{name} has the splits {', '.join(splits)}. Choose one by ending the name with ':SPLIT'.")


def require_all_shards(name: str, files: Iterable[str]) -> None:
    """Names like `train-00002-of-00007.parquet` say how many there should be."""
    series: dict[tuple[str, int], set[str]] = {}
    for match in filter(None, (re.fullmatch(r"(.*?)(\d+)-of-(\d+)\D.*", file) for file in files)):
        series.setdefault((match[1], int(match[3])), set()).add(match[2])
    for (prefix, total), numbers in series.items():
        if len(numbers) < total:
            raise UserError(
                f"{name} has only {len(numbers)} of the {total} files named {prefix}…-of-…. Copy the rest or, to use "
                "just these, name them with a pattern such as 'FOLDER/*.parquet'."
            )
