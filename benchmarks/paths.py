"""Log Z, the marginals and a sample of the path distribution, beside a best-path search and a per-frame loop."""

import argparse
import importlib.util
import json
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.contender import DEVICE
from benchmarks.plain_tts import LoopPaths
from voxtrain.models.paths import Paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[16, 800, 150], metavar=("CLIPS", "FRAMES", "TOKENS"))
    clips, frames, tokens = parser.parse_args().shape
    weights = torch.randn(clips, frames, tokens, device=DEVICE)

    def solve(kind: type[Paths]) -> tuple[Tensor, Tensor, Tensor]:
        paths = kind(weights, torch.full((clips,), frames, device=DEVICE), torch.full((clips,), tokens, device=DEVICE))
        return paths.log_z, paths.marginals, paths.sample()

    torch.testing.assert_close(solve(Paths)[:2], solve(LoopPaths)[:2], atol=1e-3, rtol=1e-4)
    contenders: dict[str, Callable[[], object]] = {
        "voxtrain": lambda: solve(Paths),
        "per-frame loop": lambda: solve(LoopPaths),
    }
    if importlib.util.find_spec("monotonic_alignment_search"):
        from monotonic_alignment_search import maximum_path

        values, mask = weights.mT.contiguous(), torch.ones(clips, tokens, frames, device=DEVICE)
        contenders["monotonic-alignment-search, best path only"] = lambda: maximum_path(values, mask)
    else:
        print(
            "monotonic-alignment-search is not installed, so it is left out. See docs/benchmarks.md.", file=sys.stderr
        )
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(15):
        for name, work in contenders.items():
            start = time.perf_counter()
            work()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            best[name] = min(best[name], time.perf_counter() - start)
    print(json.dumps({"shape": list(weights.shape), "ms": {name: round(1000 * s, 1) for name, s in best.items()}}))


if __name__ == "__main__":
    main()
