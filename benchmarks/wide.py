"""Time every script and command, launch to exit, on one corpus recut into unusual shapes. Prints a table.

    python -m benchmarks.wide DATA ASR_MODEL SPEAKER_MODEL VOICE

DATA needs transcripts and speakers. Recut clips get made-up ones, which serve for timing alone.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from voxtrain.data.audio import Decoder, probe
from voxtrain.data.sources import open_corpus

RATE, SECONDS, STEPS, CHORES = 16_000, 1020, 30, 10
# Each corpus has the same audio: seconds in a clip, rate and format.
SHAPES = {
    "10 s": (10, RATE, "wav"),
    "0.5 s": (0.5, RATE, "wav"),
    "30 s": (30, RATE, "wav"),
    "8 kHz": (10, 8_000, "wav"),
    "48 kHz": (10, 48_000, "wav"),
    "MP3, 48 kHz": (10, 48_000, "mp3"),
}
# A child's peak memory starts at its parent's, so the parent must be a small process.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print('', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def write_list(path: Path, rows: Iterable[dict[str, Any]]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def recut(
    folder: Path, audio: np.ndarray, text: str, seconds: float, rate: int, suffix: str
) -> Iterator[dict[str, Any]]:
    folder.mkdir()
    for number, clip in enumerate(audio.reshape(-1, round(seconds * RATE))):
        soundfile.write(path := folder / f"{number}.{suffix}", soxr.resample(clip, RATE, rate).clip(-1, 1), rate)
        words = text[round(number * seconds * 8) :][: round(seconds * 8)]
        yield {"audio_filepath": str(path), "text": words, "speaker": f"s{number % 17}"}


def measured(*words: object) -> tuple[float, float]:
    """Seconds and peak GB."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", PEAK, sys.executable, *map(str, words)], capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start, int(done.stdout.split()[-1]) * 1024 / 1e9


def timed(*words: object) -> str:
    return "{:.1f} s, {:.1f} GB".format(*measured(*words))


def trained(script: str, data: Path, output: Path) -> str:
    """Audio seconds a second over the run's second half."""
    flags = ["--max_steps", STEPS, "--logging_steps", STEPS // 2, "--report_to", "none"]
    measured(f"train_{script}.py", "--train_data", data, "--output_dir", output, *flags)
    log = json.loads((output / "metrics.jsonl").read_text().splitlines()[-1])
    return f"{log['speed/audio_seconds_per_second']:,.0f} s/s"


def chores(script: str, data: Path, held_out: Path, output: Path) -> list[str]:
    """What a checkpoint costs, and an evaluation with its plots: a run with one at every step, less a plain run."""
    command = f"train_{script}.py", "--train_data", data, "--eval_data", held_out, "--max_steps", CHORES + 1
    plain, *others = (
        measured(*command, flag, 1, "--output_dir", output / flag)[0]
        for flag in ("--seed", "--save_steps", "--eval_steps")
    )
    return [f"{(seconds - plain) / CHORES:.1f} s" for seconds in others]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "data", "asr", "speaker", "voice":
        parser.add_argument(name)
    os.environ["WANDB_MODE"] = "offline"
    options, voxtrain = parser.parse_args(), ["-m", "voxtrain"]
    rows = list(islice(open_corpus(options.data).rows(), 500))
    audio = np.resize(np.concatenate([Decoder().read(probe(row, RATE)) for row in rows]), SECONDS * RATE)
    text = " ".join(row.text or "" for row in rows) * 10

    def line(*cells: str) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    with tempfile.TemporaryDirectory() as name:
        scratch, scripts = Path(name), ["asr", "speaker", "ge2e", "tts"]
        line("Clips", *(f"train_{script}.py" for script in scripts), "transcribe", "embed")
        line(*["---"] * 7)
        for number, (label, shape) in enumerate(SHAPES.items()):
            folder = scratch / str(number)
            data = write_list(folder.with_suffix(".jsonl"), recut(folder, audio, text, *shape))
            rates = [trained(script, data, scratch / f"{script}{number}") for script in scripts]
            commands = ("transcribe", options.asr), ("embed", options.speaker)
            line(label, *rates, *(timed(*voxtrain, *command, folder) for command in commands))
        clips = sorted((scratch / "0").iterdir())
        many = ({"audio_filepath": str(clips[n % len(clips)]), "speaker": f"s{n // 20}"} for n in range(120_000))
        crowd = write_list(scratch / "crowd.jsonl", many)
        line("6,000 speakers", "", *(trained(script, crowd, scratch / script) for script in scripts[1:3]), "", "", "")

        data, hour, long = scratch / "0.jsonl", scratch / "hour.flac", scratch / "long.flac"
        held_out = scratch / "held_out.jsonl"
        held_out.write_text("".join(data.read_text().splitlines(keepends=True)[:20]))
        print("\n| Script | A checkpoint | An evaluation of 200 s, with plots |\n|---|---|---|")
        for script in scripts:
            line(f"train_{script}.py", *chores(script, data, held_out, scratch / f"chores_{script}"))

        soundfile.write(hour, np.resize(audio, 3600 * RATE), RATE)
        soundfile.write(long, np.resize(audio, 1500 * RATE), RATE)
        print("\n| Command | Time and peak memory |\n|---|---|")
        others: list[tuple[Any, ...]] = [
            ("transcribe, one clip", options.asr, clips[0]),
            ("transcribe, an hour in one file", options.asr, hour),
            ("embed, 25 minutes in one file", options.speaker, long),
            ("verify", options.speaker, *clips[:2]),
            ("score", options.speaker, data),
            ("evaluate, a recogniser", options.asr, data),
            ("evaluate, a speaker model", options.speaker, data),
            ("evaluate, a voice", options.voice, data),
            ("speak, 2,000 characters", options.voice, text[:2000], "--output", scratch / "speech.wav"),
            ("align", options.voice, clips[0], text[:80]),
            ("export, a recogniser", options.asr, "--output", scratch / "model.onnx"),
            ("inspect", data),
            ("pack", data, scratch / "packed"),
        ]
        for label, *words in others:
            line(label, timed(*voxtrain, label.partition(",")[0], *words))


if __name__ == "__main__":
    main()
