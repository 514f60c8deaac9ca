"""Memory, time to the first step and time to resume late in an epoch, on large manifests and large shards.

python -m benchmarks.scale        # writes about 7 GB to the temporary folder

The rows repeat a few hundred synthetic clips. Each has an id, and a transcript drawn from 50,000 made-up words.
"""

import atexit
import io
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from voxtrain.data.corpus import Lane
from voxtrain.data.demo import demo_corpus
from voxtrain.data.sources import open_corpus

STEPS, CLIP_SECONDS, SHARD_ROWS = 300, 10, 1800


def rows() -> Iterator[dict[str, Any]]:
    rng, number = np.random.default_rng(0), 0
    words = np.array(["".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 8))) for _ in range(50_000)], object)
    while True:
        for sentence in words[rng.zipf(1.2, (10_000, 15)) % len(words)]:
            yield {"id": f"clip-{number}", "text": " ".join(sentence), "speaker": f"speaker-{number // 200}"}
            number += 1


def sounds() -> list[bytes]:
    paths = [row.audio for row in open_corpus(str(demo_corpus() / "train.jsonl")).rows()]
    samples, files = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in paths]), []
    for clip in samples[: len(samples) // (size := 16_000 * CLIP_SECONDS) * size].reshape(-1, size):
        soundfile.write(file := io.BytesIO(), clip, 16_000, format="FLAC")
        files.append(file.getvalue())
    return files


def write_manifest(folder: Path, count: int, audio: list[bytes]) -> Path:
    for number, content in enumerate(audio):
        (folder / f"{number}.flac").write_bytes(content)
    with (folder / "m.jsonl").open("w") as file:
        for number, row in enumerate(islice(rows(), count)):
            print(
                json.dumps(row | {"audio_filepath": f"{number % len(audio)}.flac", "duration": CLIP_SECONDS}), file=file
            )
    return folder / "m.jsonl"


def write_shards(folder: Path, hours: int, audio: list[bytes]) -> Path:
    source = rows()
    for shard in range(hours * 3600 // CLIP_SECONDS // SHARD_ROWS):
        some = [row | {"audio": {"bytes": audio[n % len(audio)]}} for n, row in enumerate(islice(source, SHARD_ROWS))]
        pq.write_table(pa.Table.from_pylist(some), folder / f"{shard}.parquet", 100, use_dictionary=False)
    return folder


def counting_run() -> None:
    """`train_asr.py`, which at its end says how many clips it decoded and how many it trained on."""
    from voxtrain import step
    from voxtrain.data import audio

    counts, decode, take = {"decoded": 0, "trained": 0}, audio.decode, step.Stepper.__call__

    def decoding(clip: Any) -> Any:
        counts["decoded"] += 1
        return decode(clip)

    def stepping(self: Any, batches: Any, *rest: Any) -> Any:
        outcome = take(self, batches, *rest)
        counts.setdefault("first_step", time.time())  # type: ignore[arg-type]
        counts["trained"] += sum(len(batch.clips) for batch in batches)
        return outcome

    audio.decode, step.Stepper.__call__ = decoding, stepping  # type: ignore[method-assign, assignment]
    atexit.register(lambda: print(json.dumps(counts)))
    runpy.run_module("train_asr", run_name="__main__")


def launch(data: Path, output: Path, steps: int) -> dict[str, float]:
    command = [str(Path(sys.executable).with_name("accelerate")), "launch", "-m", "benchmarks.scale", "--max_steps"]
    command += [str(steps), "--train_data", str(data), "--output_dir", str(output), "--batch_seconds", "120"]
    start, env = time.time(), os.environ | {"WANDB_MODE": "offline"}
    counts = json.loads(subprocess.run(command, check=True, capture_output=True, env=env).stdout.splitlines()[-1])
    memory = json.loads((output / "metrics.jsonl").read_text().splitlines()[-1])["speed/peak_memory_gb"]
    return counts | {"seconds": counts["first_step"] - start, "memory": memory}


def move_late(output: Path, data: Path) -> None:
    """Put the checkpoint's place in the data where 95% of the first epoch is behind it."""

    blocks = open_corpus(str(data)).blocks(Lane(), np.random.default_rng([0, 0, 0]))
    block, within = divmod(0.95 * len(blocks), 1)
    row = int(within * sum(1 for _ in blocks[int(block)]()))
    progress = json.loads((path := output / f"checkpoint-{STEPS}/progress.json").read_text())
    progress["feeds"][0]["positions"] = [[[[0, int(block), row]], 1000, 1]]
    path.write_text(json.dumps(progress))


def main() -> None:
    audio = sounds()
    cases = [(f"manifest of {n:,} rows", write_manifest, n) for n in (100_000, 1_000_000)]
    for title, write, size in [*cases, *((f"{n} hours of shards", write_shards, n) for n in (10, 100))]:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as output:
            data = write(Path(folder), size, audio)
            first = launch(data, Path(output), STEPS)
            move_late(Path(output), data)
            again = launch(data, Path(output), STEPS + 5)
            decoded, trained = (first[key] + again[key] for key in ("decoded", "trained"))
            print(
                f"{title:28} first step {first['seconds']:4.1f} s, resumed {again['seconds']:4.1f} s, "
                f"peak {first['memory']:.2f} GB, decoded {decoded:,} clips and trained on {trained:,}",
                flush=True,
            )


if __name__ == "__main__":
    counting_run() if sys.argv[1:] else main()
