import json
import sys

import pytest
import torch
from torch.testing import assert_close

from benchmarks.plain_tts import LoopPaths
from tests.helpers import run
from voxtrain.models.paths import Paths


def test_the_per_frame_loop_that_we_race_computes_what_the_kernels_do():
    weights, sizes = torch.randn(2, 12, 5, requires_grad=True), (torch.tensor([12, 12]), torch.tensor([5, 5]))
    direction, results = torch.randn(2, 12, 5), []
    for kind in Paths, LoopPaths:
        paths = kind(weights, *sizes)
        loss = (paths.marginals * direction).sum() + paths.log_z.sum()
        results.append([paths.log_z, paths.marginals, *torch.autograd.grad(loss, weights)])
    assert_close(*results, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
def test_the_race_runs_without_the_other_toolkits(speech, tmp_path):
    flags = ["--data", speech / "dev.jsonl", "--minutes", 0.1, "--scale", 0.06, "--rounds", 1, "--peers", tmp_path]
    done = run(
        [
            sys.executable,
            "-m",
            "benchmarks.compare",
            "ecapa512",
            "batches",
            "transcribe",
            *flags,
            "--no_compile",
            "--json",
        ]
    )
    machine, *works = map(json.loads, done.stdout.splitlines())
    assert machine["torch"] == torch.__version__ and "SpeechBrain, NeMo" in done.stderr
    assert [work["work"] for work in works] == ["ecapa512", "batches", "transcribe"]
    for peer, *others in (work["results"] for work in works):
        ours = next(row for row in others if row["name"] == "voxtrain")
        assert ours["speedup"] == pytest.approx(peer["ms"] / ours["ms"])
