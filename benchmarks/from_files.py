"""Our work that starts from files: the way of the data, the commands, and a whole training script."""

import atexit
import json
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import psutil
import torch

from benchmarks.contender import DEVICE, Turn
from benchmarks.usual_loops import BATCH_SECONDS, SPEEDS
from voxtrain import cli
from voxtrain.asr.recognizer import Recognizer
from voxtrain.data.batching import by_seconds
from voxtrain.data.feed import Feed
from voxtrain.data.sources import open_corpus
from voxtrain.data.stream import Stream
from voxtrain.data.text import Vocabulary
from voxtrain.model_folder import write_model
from voxtrain.models.ctc import CtcConfig, CtcModel
from voxtrain.models.embedder import WIDTHS, Embedder, EmbedderConfig
from voxtrain.models.features import FeatureConfig, LogMel
from voxtrain.models.masking import MaskConfig, mask_features
from voxtrain.models.quartznet import LAYOUTS
from voxtrain.speaker.verifier import Verifier

SCRIPT_STEPS = 1 if DEVICE.type == "cpu" else 200  # in a turn; on a GPU, far more than the workers can read ahead


def _epoch(data: str, batch_seconds: float) -> Any:
    stream = Stream(
        [open_corpus(data)],
        16_000,
        lambda clip, rng: replace(clip, speed=float(rng.choice(SPEEDS))),
        lambda clips, _: by_seconds(clips, batch_seconds),
    )
    return (batch for batch, _, _ in Feed(stream).deliveries(once=True) if batch.clips)


def padding(data: str, batch_seconds: float) -> float:
    """Its share of an epoch's batches."""
    sizes = torch.tensor([[int(batch.lengths.sum()), batch.audio.numel()] for batch in _epoch(data, batch_seconds)])
    return 1 - float(sizes[:, 0].sum() / sizes[:, 1].sum())


def batches(manifest: str, features: bool = True) -> Turn:
    """Without `features`, what a loader worker does for a GPU."""
    torch.set_num_threads(1)
    mels = LogMel(FeatureConfig())

    def turn(_: str) -> None:
        for batch in _epoch(manifest, BATCH_SECONDS):
            if features:
                x, frames = mels(batch.audio, batch.lengths)
                mask_features(x, frames, MaskConfig())

    return turn


def command(name: str, folder: str, scratch: str) -> Turn:
    """`voxtrain transcribe` or `embed` with an untrained model, from opening it to the last line of output."""
    files, model = {}, Path(tempfile.mkdtemp(dir=scratch)) / "model"
    if name == "embed":
        config = EmbedderConfig(FeatureConfig(mels=80, window_ms=25, normalize="mean"), "ecapa512", *WIDTHS["ecapa512"])
        files = Verifier(Embedder(config), frozenset()).files()
    else:
        letters = Vocabulary.of_characters(["abcdefghijklmnopqrstuvwxyz' "])
        network = CtcModel(CtcConfig(FeatureConfig(), LAYOUTS["5x5"], len(letters.spellings)))
        files = Recognizer(network, letters, "basic").files()
    write_model(model, files, {"step": 0, "synthetic": False, "metrics": {}, "settings": {}})
    words = [name, str(model), folder, "--output", str(model.with_name("output")), "--overwrite", "--mixed_precision"]
    return lambda precision: cli.main([*words, precision.replace("fp32", "no")])


def script(data: str, scratch: str, compile: bool = False) -> Turn:
    """A step of `train_speaker.py` with `ecapa512.yaml`, as the run itself logs it. Between turns it is suspended."""
    output, start = Path(tempfile.mkdtemp(dir=scratch)), time.perf_counter()
    flags = ["--config", "ecapa512", "--train_data", data, "--output_dir", str(output), "--report_to", "none"]
    flags += ["--logging_steps", str(SCRIPT_STEPS), "--max_steps", "1000000", "--torch_compile", str(compile).lower()]
    launcher = [str(Path(sys.executable).with_name("accelerate")), "launch", "--num_processes", "1"]
    run, metrics = psutil.Popen([*launcher, "train_speaker.py", *flags], stdin=DEVNULL), output / "metrics.jsonl"

    def logs() -> list[str]:
        if run.poll() is not None:
            raise RuntimeError("The run has ended.")
        return metrics.read_text().split("\n")[:-1] if metrics.exists() else []

    def signal_all(action: str) -> None:
        for process in [*run.children(recursive=True), run] if run.poll() is None else []:
            with suppress(psutil.NoSuchProcess):
                getattr(process, action)()

    def until(count: int) -> dict[str, float]:
        signal_all("resume")
        while len(logs()) < count:
            time.sleep(0.02)
        signal_all("suspend")
        return json.loads(logs()[count - 1])

    atexit.register(signal_all, "kill")
    first = until(1)
    started = {"first_step_seconds": time.perf_counter() - start - (SCRIPT_STEPS - 1) * first["speed/step_seconds"]}

    def turn(_: str) -> dict[str, float]:
        log = until(len(logs()) + 2)  # the log before this one was suspended halfway
        keys = {"seconds": "step_seconds", "peak_gb": "peak_memory_gb", "data_wait_share": "data_wait_share"}
        return started | {name: log[f"speed/{key}"] for name, key in keys.items()}

    return turn
