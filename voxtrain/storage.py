"""Writes that a kill or a power cut cannot leave half done."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(text, encoding="utf-8")
    _sync(partial)
    partial.replace(path)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder, which takes `folder`'s name once it is on disk.

    If `folder` holds anything, its files are replaced one by one, each atomically, and `config.json` last.
    """
    # Checkpoints share one, so that the next save clears up after a kill.
    partial = folder.with_name(f".{re.sub(r'^checkpoint-[0-9]+$', 'checkpoint', folder.name)}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    try:
        yield partial
        written = sorted(partial.iterdir(), key=lambda path: path.name == "config.json")
        for path in [*written, partial]:
            _sync(path)
        if folder.exists() and any(folder.iterdir()):
            for path in written:
                path.replace(folder / path.name)
        else:
            partial.rename(folder)
        _sync(folder.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove(folder: Path) -> None:
    """The name goes first, so that a half-deleted folder is never taken for a whole one."""
    doomed = folder.with_name(".deleted")
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(folder.rename(doomed))
