"""A corpus's clips joined into one file: the WER and the peak memory, at a quarter of its length and at all of it.

python -m benchmarks.long_audio facebook/wav2vec2-base-960h librispeech/dev
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import soundfile

from voxtrain.data.audio import Decoder, probe
from voxtrain.data.sources import open_corpus


def main(model: str, data: str) -> None:
    rows = list(open_corpus(data).rows())
    for some in rows[: len(rows) // 4], rows:
        with tempfile.TemporaryDirectory() as folder:
            with soundfile.SoundFile(Path(folder, "joined.flac"), "w", 16_000, 1) as file:
                for row in some:
                    file.write(Decoder().read(probe(row, 16_000)))
                minutes = file.frames / 16_000 / 60
            line = {"audio": "joined.flac", "text": " ".join(row.text or "" for row in some)}
            (manifest := Path(folder, "joined.jsonl")).write_text(json.dumps(line))
            command, start = [sys.executable, "-m", "voxtrain", "evaluate", model, str(manifest), "--json"], time.time()
            with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
                wer = json.load(process.stdout)["wer"]  # type: ignore[arg-type]
                peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e9
            print(f"{minutes:.0f} minutes: {wer:.2%} WER, {peak:.2f} GB, {time.time() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
