"""Log Z, the marginals and a sample of the path distribution, beside a best-path search and a per-frame loop."""

import argparse
import importlib.util
import json
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.timing import DEVICE
from voxtrain.models.paths import Paths


def per_frame_loop(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The recursions as the paper states them, a frame at a time in PyTorch, for unpadded `[B, T, N]`."""
    clips, frames, tokens = weights.shape
    mu, advances = F.pad(weights[:, 0, :1], (0, tokens - 1), value=-1e9), []
    for t in range(1, frames):
        sources = torch.stack([mu, F.pad(mu[:, :-1], (1, 0), value=-1e9)])
        advances.append(sources.softmax(0)[1])
        mu = weights[:, t] + sources.logsumexp(0)
    token = torch.full((clips, 1), tokens - 1, device=weights.device)
    gammas, path = [F.one_hot(token[:, 0], tokens).float()], [token]
    for advance in reversed(advances):
        gammas.append(gammas[-1] * (1 - advance) + F.pad((gammas[-1] * advance)[:, 1:], (0, 1)))
        path.append(path[-1] - advance.gather(1, path[-1]).bernoulli().long())
    return mu[:, -1], torch.stack(gammas[::-1], 1), F.one_hot(torch.cat(path[::-1], 1), tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[16, 800, 150], metavar=("CLIPS", "FRAMES", "TOKENS"))
    clips, frames, tokens = parser.parse_args().shape
    weights = torch.randn(clips, frames, tokens, device=DEVICE)

    def ours() -> tuple[Tensor, Tensor, Tensor]:
        paths = Paths(weights, torch.full((clips,), frames, device=DEVICE), torch.full((clips,), tokens, device=DEVICE))
        return paths.log_z, paths.marginals, paths.sample()

    torch.testing.assert_close(ours()[:2], per_frame_loop(weights)[:2], atol=1e-3, rtol=1e-4)
    contenders: dict[str, Callable[[], object]] = {"voxtrain": ours, "per-frame loop": lambda: per_frame_loop(weights)}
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
