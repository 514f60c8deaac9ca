"""The output folder: who may write to it, and its checkpoints."""

import fcntl
import json
import pickle
import re
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from safetensors import SafetensorError

from voxtrain import storage
from voxtrain.data.errors import UserError
from voxtrain.meter import Health
from voxtrain.optimization import Plateau

FORMAT_VERSION = 1
OUTPUTS = ("model", "config.yaml", "metrics.jsonl", "plots")
UNSAVED = ".unsaved"  # marks a run that has no checkpoint yet, and so nothing to lose


@dataclass
class Progress:
    """All that a checkpoint holds besides tensors. Schedules and random numbers follow from the step."""

    run_id: str
    identity: dict[str, Any]
    settings: dict[str, Any]
    steps_per_epoch: float
    steps: int = 0  # in the whole run
    step: int = 0
    feeds: list[dict[str, Any]] = field(default_factory=list)  # the data position of each process
    health: Health = field(default_factory=Health)
    plateau: Plateau = field(default_factory=Plateau)
    judged: bool = True  # False: the run stopped before this step was evaluated and logged
    checksums: dict[str, int] = field(default_factory=dict)  # of the checkpoint's other files
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, checkpoint: Path) -> "Progress":
        try:
            values = json.loads((checkpoint / "progress.json").read_text(encoding="utf-8"))
            if values["format_version"] > FORMAT_VERSION:
                raise UserError(f"{checkpoint} was written by a newer voxtrain. Upgrade to resume it.")
            return cls(
                **values | {"health": Health(**values["health"]), "plateau": Plateau(**values.get("plateau", {}))}
            )
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Damaged(checkpoint, error) from None


class Damaged(UserError):
    def __init__(self, checkpoint: Path, cause: object) -> None:
        super().__init__(checkpoint, str(cause))

    def __str__(self) -> str:
        return "{} is not a whole checkpoint ({}).".format(*self.args)


def _checksum(path: Path) -> int:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            value = zlib.crc32(block, value)
    return value


def _verify(checkpoint: Path) -> None:
    for name, value in Progress.read(checkpoint).checksums.items():
        if not (checkpoint / name).is_file() or _checksum(checkpoint / name) != value:
            raise Damaged(checkpoint, f"{name} is missing or has changed")


class RunFolder:
    """Used by the main process alone."""

    def __init__(self, path: Path) -> None:
        self.path, self.damaged = path, list[Path]()

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        found = [path for path in self.path.iterdir() if re.fullmatch(r"checkpoint-[0-9]+", path.name)]
        return sorted(found, key=lambda path: int(path.name.partition("-")[2]))

    def _newest_whole(self, report: Callable[[str], None]) -> Path | None:
        for checkpoint in reversed(checkpoints := self.checkpoints()):
            try:
                _verify(checkpoint)
                return checkpoint
            except Damaged as error:
                if checkpoint == checkpoints[0]:
                    raise UserError(
                        f"{error} No earlier one is left. Restore it, or choose another --output_dir."
                    ) from None
                report(f"{error} The one before it is used, and this one is set aside as damaged-{checkpoint.name}.")
                self.damaged.append(checkpoint)
        return None

    def claim(self, asked: str | None, report: Callable[[str], None] = print) -> Path | None:
        """Lock the folder, and return the checkpoint to go on from. Refuses to write over what is not this run's."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.lock = (self.path / ".lock").open("w")
        try:
            fcntl.lockf(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # dies with this process, whatever its workers do
        except (BlockingIOError, PermissionError):
            raise UserError(f"Another run is using {self.path}. Stop it, or choose another --output_dir.") from None
        except OSError:  # some cluster file systems have no locks
            pass
        if newest := self._newest_whole(report):
            branched_from = Progress.read(newest).settings.get("resume_from_checkpoint") if asked else None
            if asked and asked != branched_from and Path(asked).resolve() != newest.resolve():
                raise UserError(
                    f"{self.path} already holds {newest.name}. Drop --resume_from_checkpoint to go on from "
                    f"there, or choose a new --output_dir to branch from {asked}."
                )
            return newest
        if asked and not Path(asked).is_dir():
            raise UserError(f"--resume_from_checkpoint {asked} is not a folder. Without it, the newest is used.")
        if asked:
            _verify(Path(asked))
        if not (self.path / UNSAVED).exists() and (
            present := [name for name in OUTPUTS if (self.path / name).exists()]
        ):
            raise UserError(
                f"{self.path} holds {', '.join(present)} but no checkpoint to resume, and a new run would "
                "write over that. Choose another --output_dir."
            )
        (self.path / "skipped.jsonl").unlink(missing_ok=True)
        return Path(asked) if asked else None

    def prepare(self) -> None:
        """Call once the run is sure to go on, before its first output is written."""
        for checkpoint in self.damaged:
            if (aside := checkpoint.with_name(f"damaged-{checkpoint.name}")).exists():
                storage.remove(aside)
            checkpoint.rename(aside)
        if not self.checkpoints():  # so that a run killed before its first checkpoint can start again
            (self.path / UNSAVED).touch()

    def save(self, progress: Progress, keep: int, *writers: Callable[[Path], object]) -> None:
        """Each writer adds its files to the new checkpoint. Older ones go only once that is whole."""
        checkpoint = self.path / f"checkpoint-{progress.step}"
        if checkpoint.exists():  # a stop saved it before its step was judged, and the tensors are still the same
            progress.checksums = Progress.read(checkpoint).checksums
            storage.write_text(checkpoint / "progress.json", json.dumps(asdict(progress), indent=1))
            return
        with storage.staged(checkpoint) as partial:
            try:
                for write in writers:
                    write(partial)
            except (RuntimeError, SafetensorError) as error:  # how torch and safetensors report a full disk
                raise OSError(f"Cannot write a checkpoint in {self.path}: {error}") from None
            progress.checksums = {path.name: _checksum(path) for path in partial.iterdir()}
            (partial / "progress.json").write_text(json.dumps(asdict(progress), indent=1), encoding="utf-8")
        (self.path / UNSAVED).unlink(missing_ok=True)
        for old in self.checkpoints()[:-keep]:
            storage.remove(old)


def load_state(accelerator: Accelerator, optimizer: Any, checkpoint: Path) -> None:
    """Weights, optimizer state and loss scale. The optimizer keeps the settings that it was made with."""
    wanted = [{key: value for key, value in group.items() if key != "params"} for group in optimizer.param_groups]
    scaler = accelerator.scaler
    if not (checkpoint / "scaler.pt").exists():  # the run was not in fp16 then
        accelerator.scaler = None
    try:
        accelerator.load_state(str(checkpoint))
    except (OSError, RuntimeError, EOFError, SafetensorError, pickle.UnpicklingError) as error:
        raise Damaged(checkpoint, error) from None
    accelerator.scaler = scaler
    for group, values in zip(optimizer.param_groups, wanted, strict=True):
        group.update(values)
