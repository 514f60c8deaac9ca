"""Work that starts from files, written the usual way around torchaudio or a peer's modules."""

import random
import time
from functools import cache
from pathlib import Path
from typing import Any

import soundfile
import torch
import torchaudio
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from benchmarks import peers
from benchmarks.contender import DEVICE, Turn, autocast

SPEEDS = 0.9, 1.0, 1.1
BATCH_SECONDS, BATCH_CLIPS = 128, 16
BATCH_SIZES = (1, 4, 16) if DEVICE.type == "cpu" else (16, 64, 256)
_resampler = cache(torchaudio.transforms.Resample)


def _load(path: str | Path) -> Tensor:
    samples, rate = soundfile.read(path, dtype="float32")
    audio = torch.from_numpy(samples)
    return _resampler(rate, 16_000)(audio.mean(1) if audio.ndim > 1 else audio)


def batches(manifest: str) -> Turn:
    """A streaming `datasets` loop that makes each clip's features on its own."""
    import datasets

    torch.set_num_threads(1)
    transforms = torchaudio.transforms
    mels, speed = (
        transforms.MelSpectrogram(16_000, 512, 320, 160, n_mels=64),
        transforms.SpeedPerturbation(16_000, SPEEDS),
    )
    masks = transforms.SpecAugment(2, 55, 2, 15, p=0.1, zero_masking=True)

    def prepare(row: dict[str, Any]) -> dict[str, Tensor]:
        x = torch.log(mels(speed(_load(row["audio_filepath"]))[0]) + 1e-6)
        return {"features": masks(((x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-5))[None])[0].T}

    def turn(_: str) -> None:
        rows = datasets.load_dataset("json", data_files=manifest, split="train", streaming=True)
        for batch in rows.shuffle(random.randrange(1000)).map(prepare).iter(BATCH_CLIPS):
            pad_sequence(batch["features"], batch_first=True)

    return turn


def command(toolkit: str, name: str, folder: str) -> Turn:
    """A model that is already open, on files sorted by length, at the batch size that proves best."""
    work, shape = ("ecapa512", (80, 400)) if name == "embed" else ("quartznet5x5", (64, 320))
    features, network = (
        part.to(DEVICE).eval() for part in (peers.features(toolkit, *shape), peers.network(toolkit, work))
    )
    best: dict[str, int] = {}

    @torch.inference_mode()
    def run(precision: str, size: int) -> float:
        start, paths = time.perf_counter(), sorted(Path(folder).iterdir(), key=lambda path: soundfile.info(path).frames)
        for at in range(0, len(paths), size):
            clips = [_load(path) for path in paths[at : at + size]]
            lengths = torch.tensor([len(clip) for clip in clips], device=DEVICE)
            x = features(pad_sequence(clips, batch_first=True).to(DEVICE), lengths)
            with autocast(precision):
                y = network(x, (lengths // 160 + 1).clamp_max(x.shape[1]))
            for result in y.float().cpu() if name == "embed" else y.argmax(-1).cpu():
                (result if name == "embed" else result.unique_consecutive()).tolist()
        return time.perf_counter() - start

    def turn(precision: str) -> dict[str, float]:
        if precision not in best:
            run(precision, BATCH_SIZES[0])  # or the first size would pay for warming up
            best[precision] = min(BATCH_SIZES, key=lambda size: run(precision, size))
        return {"seconds": run(precision, best[precision]), "batch_size": best[precision]}

    return turn
