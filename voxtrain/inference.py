"""What all trained models share: being opened, and being run over recordings and corpora."""

import importlib
import io
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
import soundfile
import torch
from safetensors import SafetensorError
from tqdm import tqdm

from voxtrain.data.audio import Clip, Decoder, probe
from voxtrain.data.batching import DECODING_THREADS, Batch, by_seconds, load_batch
from voxtrain.data.errors import UnusableRow, UserError
from voxtrain.data.rows import Row, Skip
from voxtrain.model_folder import find_model, read_config

if TYPE_CHECKING:
    from voxtrain.data.stream import Stream

T = TypeVar("T")
Recording = str | os.PathLike[str] | np.ndarray | torch.Tensor
Recordings = Sequence[Recording]
CLASSES = {
    "asr": ("voxtrain.asr.recognizer", "Recognizer"),
    "speaker": ("voxtrain.speaker.verifier", "Verifier"),
    "tts": ("voxtrain.tts.voice", "Voice"),
}
LONGEST_SECONDS = 1800  # of a clip that is taken whole


def open_model(
    name: str, device: str | None = None, task: str | None = None, mixed_precision: str = "no", **options: Any
) -> Any:
    """`task` is what the model must be for, and `options` go to its class's `load`."""
    folder = find_model(name)
    config = read_config(folder)
    if (found := str(config.get("task"))) not in CLASSES:
        raise UserError(f"{name} is a model for '{found}', which this voxtrain does not know. Upgrade.")
    if task not in (None, found):
        raise UserError(f"{name} is a model for '{found}', and this needs one for '{task}'.")
    if mixed_precision not in (("no",) if found == "tts" else ("no", "bf16")):
        raise UserError("--mixed_precision must be no or, for recognisers and speaker models, bf16.")
    module, kind = CLASSES[found]
    try:
        opened = getattr(importlib.import_module(module), kind).load(folder, config, **options)
    except pickle.UnpicklingError:
        raise UserError(f"{name} holds more than weights, and nothing in a model is run. Use safetensors.") from None
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"{name} is damaged or incomplete: {error!r}. Copy the whole folder again.") from None
    try:
        opened.model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"--device {device} cannot be used: {error}") from None
    if mixed_precision == "bf16":
        autocast = torch.autocast(next(opened.model.parameters()).device.type, torch.bfloat16)
        opened.model.forward = autocast(opened.model.forward)
    return opened


def whole(clip: Clip) -> Clip:
    """For models that take a clip at once."""
    if clip.seconds > LONGEST_SECONDS:
        raise UnusableRow(f"too long: {clip.seconds:.0f} s, and the limit is {LONGEST_SECONDS} s; cut it into parts")
    return clip


@dataclass
class Predictor(Generic[T]):
    """Runs `predict` over recordings batched by length. `cut` makes parts of one, and `join` one result of theirs."""

    sample_rate: int
    predict: Callable[[Batch], Sequence[Any]]
    cut: Callable[[Clip], list[Clip]] = lambda clip: [whole(clip)]
    join: Callable[[list[Any]], T] = itemgetter(0)
    seconds: float = 0.0  # of audio in a batch; by default each part goes alone

    @torch.no_grad()
    def __call__(self, rows: Sequence[Row], advance: Callable[[float], object] = float) -> list[T | UnusableRow]:
        """Results in order, with an error in place of a bad recording's. `advance` is told of the rows done."""
        errors: dict[int, UnusableRow] = {}
        clips, parts = [], [list[Any]() for _ in rows]
        for index, row in enumerate(rows):
            try:
                clips += self.cut(probe(replace(row, where=str(index)), self.sample_rate))
            except UnusableRow as error:
                errors[index] = error
        # Several batches are decoded at once, because one has too few clips to keep the threads busy.
        for group in by_seconds(clips, DECODING_THREADS * self.seconds):
            decoded = load_batch(group, Decoder())
            errors |= {int(skip.where): UnusableRow(skip.reason) for skip in decoded.skipped}
            for batch in decoded.split(self.seconds):
                for clip, part in zip(batch.clips, self.predict(batch), strict=True):
                    parts[int(clip.row.where)].append(part)
            advance(sum(1 / clip.parts for clip in group))
        return [errors.get(index) or self.join(own) for index, own in enumerate(parts)]


def _row(number: int, recording: Recording, sample_rate: int | None) -> Row:
    if isinstance(recording, str | os.PathLike):
        return Row(os.fspath(recording), "", os.fspath(recording))
    if isinstance(recording, torch.Tensor):
        recording = (recording.float() if recording.is_floating_point() else recording).numpy(force=True)
    samples = np.asarray(recording)
    if not sample_rate or sample_rate < 1:
        raise UserError("Arrays need their rate: add sample_rate=...")
    if samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype in (np.int16, np.int32)):
        raise UserError(
            f"Recording {number} must be a path, or float, int16 or int32 samples in one or two dimensions."
        )
    if samples.dtype.kind == "i":
        samples = samples / -float(np.iinfo(samples.dtype).min)
    if samples.ndim == 2:  # whichever way the channels lie, there are fewer of them than of samples
        samples = samples.mean(int(np.argmin(samples.shape)))
    soundfile.write(file := io.BytesIO(), samples.astype(np.float32), int(sample_rate), "FLOAT", format="RF64")
    return Row(f"array {number}", "", file.getvalue())


def all_or_error(predictor: Predictor[T], recordings: Recordings, sample_rate: int | None = None) -> list[T]:
    samples = isinstance(recordings, np.ndarray) and recordings.dtype.kind in "fi"
    if samples or isinstance(recordings, str | os.PathLike | torch.Tensor):
        raise UserError("Give a list, even for one recording: [path] or [samples].")
    rows = [_row(number, recording, sample_rate) for number, recording in enumerate(recordings)]
    results = predictor(rows)
    for row, result in zip(rows, results, strict=True):
        if isinstance(result, UnusableRow):
            raise UserError(f"{row.id}: {result}")
    return results  # type: ignore[return-value]


def one_pass(stream: "Stream", limit: float, skipped: list[Skip]) -> Iterator[Batch]:
    """The batches of one epoch, with a progress bar. Rows left out go to `skipped`, up to the share `limit`."""
    from voxtrain.data.feed import Feed
    from voxtrain.data.tally import Tally

    tally = Tally(stream.corpora, limit)
    with progress_bar(stream.corpora[0].survey.rows) as bar:
        for batch, _, examined in Feed(stream).deliveries(once=True):
            tally.add(batch.skipped, examined)
            if batch.clips:
                yield batch
            bar.update(sum(1 / clip.parts for clip in batch.clips) + len(batch.skipped))
    skipped += tally.skips.values()


def progress_bar(recordings: int) -> tqdm:
    """On a terminal only. Part of a long recording counts as part of one."""
    shape = "{l_bar}{bar}| {n:,.0f}/{total:,.0f} [{elapsed}<{remaining}]"
    return tqdm(total=recordings + 0.01, bar_format=shape, disable=None, leave=False, delay=1)
