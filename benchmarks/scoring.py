"""Score a long trial list over random embeddings: read the list, find its clips, score, EER and minDCF."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from voxtrain.data.corpus import Listing
from voxtrain.data.rows import Row
from voxtrain.hardware import peak_memory_gb
from voxtrain.speaker.judge import Judge
from voxtrain.speaker.scoring import as_norm, unit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3_500_000)
    parser.add_argument("--embeddings", type=int, default=150_000)
    parser.add_argument("--cohort", type=int, default=6_000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    names = [f"id{n // 120:05}/video{n // 8:06}/{n % 8:05}.wav" for n in range(arguments.embeddings)]
    embeddings, cohort = (unit(rng.standard_normal((n, 192), np.float32)) for n in (len(names), arguments.cohort))
    corpus = Listing("random", (Row(name, name, __file__, speaker=name[:7]) for name in names), "/")  # no audio is read
    results = [
        {"id": row.id, "path": row.audio, "speaker": row.speaker, "session": None, "embedding": embedding}
        for row, embedding in zip(corpus.labels(), embeddings, strict=True)
    ]
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder) / "trials.txt").open("w") as file:
            for first, second in rng.integers(len(names), size=(arguments.trials, 2), dtype=np.int32):
                file.write(f"{first % 2} {names[first]} {names[second]}\n")
        start = time.perf_counter()
        scored = Judge(corpus, str(path)).score(results)
        metrics = scored.curve().metrics()
        plain = time.perf_counter()
    scored.curve(as_norm(scored.scores, scored.embeddings, scored.trials.pairs, cohort, 300)).metrics()
    figures = {"seconds": plain - start, "as_norm_extra_seconds": time.perf_counter() - plain}
    print(json.dumps(vars(arguments) | figures | {"peak_memory_gb": peak_memory_gb(torch.device("cpu"))} | metrics))


if __name__ == "__main__":
    main()
