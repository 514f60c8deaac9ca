"""The path distribution against every path, enumerated."""

import math
import os
import sys
from functools import cache

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import run
from voxtrain.models.bdp_vae import reinforce
from voxtrain.models.paths import Paths

SIZES = {"monotonic": [(6, 3), (4, 4), (5, 1), (1, 1), (6, 2)], "dtw": [(4, 3), (2, 4), (3, 1), (1, 4), (1, 1)]}
graphs = pytest.mark.parametrize("graph", SIZES)


@cache
def every_path(frames, tokens, graph):
    """`[paths, 6, 4]`, padded like the batch."""

    def ending_at(t, n):
        if t < 0 or n < 0:
            return []
        sources = [(t - 1, n), (t - 1, n - 1), *([(t, n - 1)] if graph == "dtw" else [])]
        return [[*path, (t, n)] for path in ([p for s in sources for p in ending_at(*s)] if t or n else [[]])]

    found = ending_at(frames - 1, tokens - 1)
    paths = torch.zeros(len(found), 6, 4, dtype=torch.double)
    for path, cells in zip(paths, found, strict=True):
        path[tuple(zip(*cells, strict=True))] = 1
    return paths


def distribution(weights, graph, alpha=1.0):
    frames, tokens = torch.tensor(SIZES[graph], device=weights.device).T
    return Paths(weights, frames, tokens, graph, alpha)


def random_weights(scale=1.0):
    return (scale * torch.randn(5, 6, 4, dtype=torch.double)).requires_grad_()


@graphs
@pytest.mark.parametrize("scale", [0.3, 5, 1e4], ids=["flat", "sharp", "very peaked"])
def test_all_quantities_match_enumeration(graph, scale):
    weights, others = random_weights(scale), random_weights(scale)
    padded = weights.clone()
    for clip, (frames, tokens) in zip(range(5), SIZES[graph], strict=True):
        padded[clip, frames:], padded[clip, :, tokens:] = math.nan, math.inf
    q, p = distribution(padded, graph, 0.7), distribution(others, graph)
    sample, best = q.sample(), q.best()
    assert_close(torch.autograd.grad(q.log_z.sum(), weights)[0], 0.7 * q.marginals)
    for clip, size in enumerate(SIZES[graph]):
        paths = every_path(*size, graph)
        scores, other_scores = ((paths * w[clip]).sum((1, 2)) for w in (0.7 * weights, others))
        log_q, log_p = scores.log_softmax(0), other_scores.log_softmax(0)
        assert_close(q.log_z[clip], scores.logsumexp(0))
        assert_close(q.marginals[clip], torch.einsum("p,ptn->tn", log_q.exp(), paths))
        assert_close(q.kl(p)[clip], (log_q.exp() * (log_q - log_p)).sum())
        assert_close(best[clip], paths[scores.argmax()])
        assert_close(q.log_prob(sample)[clip], log_q[(paths == sample[clip]).all((1, 2))][0])


@graphs
def test_gradients_pass_gradcheck(graph):
    def quantities(weights, others):
        q = distribution(weights, graph, 0.7)
        return q.log_z, q.marginals, q.kl(distribution(others, graph)), q.log_prob(q.best())

    assert torch.autograd.gradcheck(quantities, (random_weights(), random_weights()))


def many(weights, graph, copies=40_000):
    frames, tokens = (torch.full((copies,), size) for size in SIZES[graph][0])
    return Paths(weights.expand(copies, -1, -1), frames, tokens, graph)


@graphs
def test_samples_come_at_their_frequencies_and_follow_the_seed(graph):
    weights, paths = torch.randn(6, 4, dtype=torch.double), every_path(*SIZES[graph][0], graph)
    first, again, other = (many(weights, graph).sample(torch.Generator().manual_seed(seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)
    frequencies = torch.stack([(first == path).all((1, 2)).double().mean() for path in paths])
    assert_close(frequencies, (paths * weights).sum((1, 2)).softmax(0), atol=0.008, rtol=0)


@graphs
def test_reinforce_averages_to_the_exact_gradient_and_its_baseline_calms_it(graph):
    weights, target = torch.randn(6, 4, dtype=torch.double, requires_grad=True), torch.rand(6, 4)

    def cost(paths):
        return 5 + ((paths * target).sum((1, 2)) - 3).square()

    paths = every_path(*SIZES[graph][0], graph)
    expected_cost = (paths * weights).sum((1, 2)).softmax(0) @ cost(paths)
    (exact,), q = torch.autograd.grad(expected_cost, weights), many(weights, graph)
    sample = q.sample()
    calm, wild = (
        torch.autograd.grad(reinforce(cost(sample), q.log_prob(sample), baseline), q.weights, retain_graph=True)[0]
        for baseline in (expected_cost, 0)
    )
    assert (calm.mean(0) - exact).norm() < 0.05 * exact.norm()
    assert calm.var(0).sum() < wild.var(0).sum() / 10


def test_zero_weights_count_the_paths_in_float32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        q = Paths(torch.zeros(1, 800, 150, dtype=torch.bfloat16), torch.tensor([800]), torch.tensor([150]))
        assert_close(q.log_z, torch.tensor([math.log(math.comb(799, 149))]))
        assert_close(q.marginals.sum(-1), torch.ones(1, 800))


def test_fewer_frames_than_tokens_is_a_clear_error():
    with pytest.raises(ValueError, match="as many frames as tokens: clip 1"):
        Paths(torch.zeros(2, 4, 4), torch.tensor([4, 2]), torch.tensor([4, 3]))


@graphs
def test_nan_weights_still_give_a_path_within_bounds(graph):
    sample = distribution(torch.full((5, 6, 4), math.nan), graph).sample()
    assert all((every_path(*size, graph) == sample[clip]).all((1, 2)).any() for clip, size in enumerate(SIZES[graph]))


def compare_triton_with_numba(device):
    from voxtrain.models.paths import numba_kernels, triton_kernels

    torch.manual_seed(0)
    frames, tokens = torch.tensor([[50, 7, 9, 1], [37, 7, 1, 1]])
    for scale, hard in (1, False), (1e4, False), (1, True):
        weights, direction, chance = scale * torch.randn(4, 50, 37), torch.randn(4, 50, 37), torch.rand(4, 87)
        results = []
        for kernels, place in (numba_kernels, "cpu"), (triton_kernels, device):
            sizes = frames.to(place), tokens.to(place)
            log_z, *odds = kernels.forward(weights.to(place), *sizes, False, hard)
            gamma = kernels.marginals(*odds, *sizes)
            slope, path = (
                kernels.covariance(*odds, *sizes, gamma, direction.to(place)),
                kernels.walk(*odds, *sizes, chance.to(place)),
            )
            results.append([log_z, gamma, slope, path])
        assert_close(*results, check_device=False)


needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton comes with torch on Linux alone")


@needs_triton
def test_the_triton_kernels_match_in_the_interpreter():
    pytest.importorskip("triton", "3.7", "older interpreters fail on NumPy 2.4")
    assert run([sys.executable, __file__], env={"TRITON_INTERPRET": "1"}).stdout == "equal\n"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_triton_kernels_match_on_a_gpu_without_waiting_for_it():
    compare_triton_with_numba("cuda")
    weights, frames = torch.randn(2, 9, 4, device="cuda", requires_grad=True), torch.tensor([9, 5], device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        q = Paths(weights, frames, frames // 2)
        (q.marginals.square().sum() + q.log_prob(q.sample()).sum()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_triton
@pytest.mark.parametrize(
    ("name", "constants"),
    [
        ("_forward", {"HARD": False}),
        ("_forward", {"HARD": True}),
        ("_flow_back", {"SEED": 1.0}),
        ("_nudge", {}),
        ("_walk", {}),
    ],
)
def test_the_triton_kernels_compile_for_sm_90(name, constants, tmp_path, monkeypatch):
    import triton
    from triton.backends.compiler import GPUTarget

    from voxtrain.models.paths import triton_kernels

    monkeypatch.setitem(os.environ, "TRITON_CACHE_DIR", str(tmp_path))
    kernel, constants = getattr(triton_kernels, name), constants | {"BLOCK": 256}
    kinds = {"sizes": "*i32", "rows": "i32", "columns": "i32", "log_z": "*fp64"} | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, {arg: kinds.get(arg, "*fp32") for arg in kernel.arg_names}, constants)
    assert triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 1}).asm["cubin"][:4] == b"\x7fELF"


if __name__ == "__main__":
    compare_triton_with_numba("cpu")
    print("equal")
