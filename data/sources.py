"""Recognise what the user named, and open it as a corpus."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from voxtrain.data import listings, remote, sharded, splits, tables
from voxtrain.data.corpus import Corpus, Listing
from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.kaldi import kaldi
from voxtrain.data.rows import Row

LAYOUTS = (
    "a NeMo manifest, a CSV or TSV list, a Kaldi, LibriSpeech, LJSpeech, Common Voice or save_to_disk folder, a folder "
    "of audio, Parquet or WebDataset files, a URL, or a Hub id (OWNER/NAME[:CONFIG][:SPLIT])"
)
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+){0,2}")
RANGE = re.compile(r"\{(\d{1,6})\.\.(\d{1,6})\}")
METADATA = "metadata.csv", "metadata.jsonl", "metadata.tsv"


def open_corpus(
    name: str, columns: Mapping[str, str] | None = None, held_out: bool = False, audio_root: str | None = None
) -> Corpus:
    """`columns` names unusual columns by role. `held_out` says which split to take where there are several."""
    if audio_root and not remote.is_url(audio_root):
        audio_root = os.path.abspath(os.path.expanduser(audio_root))
        if not os.path.isdir(audio_root):
            raise UserError(f"--audio_root {audio_root} is not a folder.")
    try:
        corpus = Source(remote.shown(name), columns or {}, held_out, audio_root).open(name)
        rows = corpus.survey.rows
    except UnusableRow as error:  # of the list or a shard itself
        raise UserError(f"Cannot read {remote.shown(name)}: {error}.") from None
    if not rows:
        raise UserError(f"{corpus.name} has no rows.")
    return corpus


def _numbered(pattern: str) -> list[str]:
    """`a-{00..02}.tar` is three names."""
    if not (match := RANGE.search(pattern)):
        return [pattern]
    numbers = range(int(match[1]), int(match[2]) + 1)
    return [f"{pattern[: match.start()]}{n:0{len(match[1])}}{pattern[match.end() :]}" for n in numbers]


def _is_shard(name: str) -> bool:
    return name.lower().endswith(sharded.SUFFIXES)


def _is_main_list(path: str) -> bool:
    """Whether it lists clips, as far as its name tells. Other JSON and CSV files describe speakers, or one clip."""
    name = path.rpartition("/")[2].lower()
    named_for_split = (
        name.endswith((".json", ".csv", ".tsv")) and path.count("/") < 3 and splits.SPLIT_IN_PATH.search(name)
    )
    return bool(name.endswith(".jsonl") or name in ("wav.scp", *METADATA) or named_for_split)


@dataclass
class Source:
    name: str  # as messages give it
    columns: Mapping[str, str]
    held_out: bool
    audio_root: str | None
    split: str | None = None

    def open(self, name: str) -> Corpus:
        name = name.removeprefix("file://")
        place, _, split = name.rpartition(":")
        if remote.is_url(name):
            asked = re.fullmatch(r"[A-Za-z]\w*", split) and remote.is_url(place)
            return replace(self, split=split)._url(place) if asked else self._url(name)
        path = Path(os.path.expanduser(name)).absolute()
        if os.path.isdir(path):
            return self._folder(path)
        if os.path.isfile(path):
            return self._file(path, str(path.parent))
        if place and os.path.isdir(folder := Path(os.path.expanduser(place)).absolute()):
            return replace(self, split=split)._folder(folder)
        if _is_shard(name) and (RANGE.search(name) or glob.has_magic(name)):
            found = [sorted(glob.glob(pattern, recursive=True)) for pattern in _numbered(str(path))]
            if not (found and all(found)):
                raise UserError(f"{name} names files that do not exist.")
            return self._shard_files([file for files in found for file in files])
        # A mistyped local path should not be sent to the Hub.
        if HUB_ID.fullmatch(name) and not listings.is_list(name) and not os.path.exists(name.split("/")[0]):
            return sharded.open_hub(name, self.columns, self.held_out, self.audio_root)
        raise UserError(f"{name} does not exist. Give {LAYOUTS}.")

    def _listing(self, rows: Iterator[Row], root: str | Path) -> Listing:
        return Listing(self.name, rows, self.audio_root or str(root))

    def _shard_files(self, files: list[str], root: str | None = None) -> Corpus:
        root = self.audio_root or root or os.path.dirname(remote.shown(files[0]))
        return sharded.open_files(self.name, files, self.columns, root)

    def _file(self, path: Path, root: str) -> Corpus:
        """`root` is where the file lies, or the URL of the folder that it was fetched from."""
        return self._shard_files([str(path)]) if _is_shard(path.name) else self._listing(*self._rows(path, root))

    def _rows(self, path: Path, root: str) -> tuple[Iterator[Row], str]:
        """Of a list, with the folder that their paths start at."""
        if path.suffix.lower() in (".jsonl", ".json"):
            return listings.manifest(path, self.columns), root
        if path.suffix.lower() in (".csv", ".tsv"):
            if path.name.lower().startswith("metadata") and tables.is_ljspeech(path, self.columns):
                return tables.ljspeech(path, self.audio_root or root), root
            if tables.is_common_voice(path) and (remote.is_url(root) or os.path.isdir(f"{root}/clips")):
                root += "/clips"
            return tables.table(path, self.columns), root
        if path.name == "wav.scp":
            return kaldi(path.parent, self.audio_root), root
        raise UserError(f"Cannot tell what {self.name} is. Give {LAYOUTS}.")

    def _chosen(self, among: Collection[str]) -> tuple["Source", str]:
        """The split to read, and this source under a name that says so."""
        split = splits.choose(self.name, among, self.split, self.held_out)
        evident = self.split or (len(among) == 1 and split == "train" and not self.held_out)
        return replace(self, name=self.name if evident else f"{self.name}:{split}", split=None), split

    def _shard_folder(self, root: str, files: list[str]) -> Corpus:
        parquet = [file for file in files if file.lower().endswith(".parquet")]
        source, split = self._chosen(named := splits.by_name(parquet or files))
        splits.require_all_shards(self.name, named[split])
        return source._shard_files([f"{root}/{file}" for file in named[split]], root)

    def _folder(self, folder: Path) -> Corpus:
        top = {path.name.lower(): path for path in folder.iterdir()}
        if self.split is None and "state.json" in top and "dataset_info.json" in top:
            return sharded.open_saved(self.name, folder, self.columns, self.audio_root or str(folder))
        if self.split is None and "wav.scp" in top:
            return self._file(top["wav.scp"], str(folder))
        if metadata := next((top[name] for name in METADATA if name in top), None):
            return self._described(metadata)
        parts = {path.name: path for path in top.values() if (path / "state.json").exists()}
        if "clips" in top:  # Common Voice
            parts = {path.stem: path for path in top.values() if path.suffix == ".tsv" and tables.is_common_voice(path)}
        if parts and ("dataset_dict.json" in top or "clips" in top):
            source, split = self._chosen(parts)
            return source.open(str(parts[split]))
        return self._tree(folder, listings.files_below(folder))

    def _of_split(self, paths: Iterable[str]) -> tuple["Source", Callable[[str], bool]]:
        """Where clips lie in folders named for splits, a test that tells those of the chosen one."""
        named = splits.among_clips(paths)
        if self.split and not named:
            raise UserError(f"{self.name} has no folders or files named for splits.")
        if len(named) < 2 and not self.split:
            return self, bool
        source, split = self._chosen(named)
        return source, lambda path: splits.of_folder(path.rpartition("/")[0]) == split

    def _described(self, metadata: Path) -> Corpus:
        """An `audiofolder` may list the clips of all its splits in one file."""
        listed, root = self._rows(metadata, str(metadata.parent))
        rows = [(row, str(row.audio).removeprefix(root).replace("\\", "/") or "?") for row in listed]
        source, wanted = self._of_split(path for _, path in rows)
        return source._listing((row for row, path in rows if not row.audio or wanted(path)), root)

    def _tree(self, folder: Path, files: list[str]) -> Corpus:
        audio = list(filter(listings.is_audio, files))
        # Beside loose audio, a tar file is the archive that it came from.
        if shards := [file for file in files if file.lower().endswith(".parquet" if audio else sharded.SUFFIXES)]:
            return self._shard_folder(str(folder), shards)
        librispeech = any(file.lower().endswith(".trans.txt") for file in files)
        # Folder names are only a guess at the speakers. Where a list lies beside them, that says more.
        if not librispeech and (lists := list(filter(_is_main_list, files))):
            source, split = self._chosen(named := splits.by_name(lists))
            if len(named[split]) > 1 or not splits.SPLIT_IN_PATH.search(named[split][0].lower()):
                raise UserError(f"{self.name} holds lists of clips. Name one, such as {folder / named[split][0]}.")
            return source._file(path := folder / named[split][0], str(path.parent))
        if not audio and not librispeech:
            raise UserError(f"Cannot tell what the folder {self.name} holds, and it has no audio file. Give {LAYOUTS}.")
        source, wanted = self._of_split(audio)
        files = list(filter(wanted, files))
        return Listing(
            source.name, (listings.librispeech if librispeech else listings.speaker_tree)(folder, files), str(folder)
        )

    def _url(self, url: str) -> Corpus:
        (fs, path), bare = remote.filesystem(url), url.partition("?")[0].rstrip("/")
        if _is_shard(bare) and "*" not in bare:
            return self._shard_files(_numbered(url))
        if listings.is_list(bare) and not _is_shard(bare) and not bare.endswith("wav.scp"):
            with tempfile.TemporaryDirectory() as folder, remote.opened(url, 1 << 23) as source:
                with (copy := Path(folder, bare.rpartition("/")[2])).open("wb") as file:
                    shutil.copyfileobj(source, file)
                try:
                    return self._file(copy, bare.rpartition("/")[0])
                except UserError as error:
                    raise UserError(str(error).replace(str(copy), self.name)) from None
        found = remote.patiently(url, lambda: sorted(fs.glob(path) if "*" in bare else fs.find(path)))
        if not (shards := [file for file in found if _is_shard(file)]):
            raise UserError(f"{self.name} holds no Parquet or tar files. A URL names those, a manifest or a CSV list.")
        if "*" in bare:
            return self._shard_files([fs.unstrip_protocol(file) for file in shards])
        return self._shard_folder(bare, [file.removeprefix(path.rstrip("/") + "/") for file in shards])
