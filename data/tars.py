"""WebDataset: tar files in which a clip's audio, text and JSON are neighbours that share a name.

`datasets`' own reader cannot pass over the audio, so a look at the labels would read the whole corpus.
"""

import json
import tarfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from datasets import Features, IterableDataset, Value

from voxtrain.data import remote
from voxtrain.data.errors import UserError
from voxtrain.data.listings import LONGEST_LINE, is_audio

LARGEST_AUDIO = 1 << 30  # bytes
TEXTS = {"txt", "text", "transcript", "sentence", "cls", "spk", "speaker", "id", "json"}  # other members are not read


def _add(sample: dict[str, Any], tar: tarfile.TarFile, member: tarfile.TarInfo, field: str, light: bool) -> None:
    kind = field.rpartition(".")[2]
    audio = is_audio(member.name)
    if member.size > (LARGEST_AUDIO if audio else LONGEST_LINE) and (audio or kind in TEXTS):
        sample["__problem__"] = f"member too large: {member.name} has {member.size:,} bytes"
    elif (audio and not light) or kind in TEXTS:
        content = tar.extractfile(member).read()  # type: ignore[union-attr]
        try:
            if audio:
                sample["audio"] = content
            elif kind == "json":
                for key, value in json.loads(content, parse_int=str, parse_float=str).items():
                    if key != "audio" and isinstance(value, str):
                        sample.setdefault(key, value)
            else:
                sample[field] = content.decode("utf-8-sig").strip()
        except (ValueError, AttributeError, RecursionError):
            sample["__problem__"] = f"bad member: {member.name} must be UTF-8 text, or a JSON object"


def _samples(name: str, light: bool) -> Iterator[dict[str, Any]]:
    sample: dict[str, Any] = {}
    try:
        with (
            remote.opened(name, 1 << 21) if remote.is_url(name) else open(name, "rb") as file,
            tarfile.open(fileobj=file) as tar,
        ):
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                folder, slash, base = member.name.removeprefix("./").rpartition("/")
                if not member.isfile() or base.startswith("."):
                    continue
                stem, _, field = base.partition(".")
                if sample.get("__key__") != (key := folder + slash + stem):
                    yield from [sample] if sample else []
                    sample = {"__key__": key}
                _add(sample, tar, member, field.lower(), light)
            tar.fileobj.seek(tar.offset)  # type: ignore[union-attr]
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # type: ignore[union-attr]
                raise tarfile.ReadError("it has no end mark")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise UserError(f"{remote.shown(name)} is not a whole tar file: {error}. Copy it again.") from None
    yield from [sample] if sample else []


def _records(files: list[str], columns: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for name in files:
        for sample in _samples(name, light="audio" not in columns):
            yield {column: sample.get(column) for column in columns}


def tar_columns(files: Sequence[str]) -> list[str]:
    found = {key for sample in islice(_samples(files[0], light=True), 200) for key in sample}
    return sorted(found | {"audio", "__key__", "__problem__"})


def tar_dataset(files: Sequence[str], columns: Sequence[str]) -> IterableDataset:
    """With a shard for each file."""
    features = Features({column: Value("large_binary" if column == "audio" else "string") for column in columns})
    return IterableDataset.from_generator(_records, features, {"files": list(files), "columns": tuple(columns)})
