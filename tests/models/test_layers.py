import copy
import random

import numba
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from voxtrain.models import jit, layers
from voxtrain.models.blocks import attend
from voxtrain.models.cpu.filter_gradient import filter_gradient
from voxtrain.models.layers import BatchNorm, Conv, Dropout, frame_mask


@pytest.mark.parametrize("seed", range(40))
def test_conv_matches_conv1d_in_outputs_and_gradients(seed):
    rng = random.Random(seed)
    kernel, stride, dilation, groups = (
        rng.choice([1, 3, 9, 33]),
        rng.randint(1, 3),
        rng.randint(1, 3),
        rng.choice([1, 6]),
    )
    conv = Conv(6, 6, kernel, stride=stride, dilation=dilation, groups=groups)
    x = torch.randn(2, rng.randint(1, 50), 6, requires_grad=True)
    ours = conv(x)
    expected = F.conv1d(x.mT, conv.weight, None, stride, dilation * (kernel // 2), dilation, groups).mT
    assert_close(ours, expected)
    grad = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, [x, conv.weight], grad) for y in (ours, expected)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_filter_gradient_is_that_of_conv1d_in_float64(seed, dtype):
    rng = random.Random(seed)
    taps, channels = rng.choice([3, 5, 33, 87]), rng.choice([1, 63, 64, 150])
    grad, x = torch.randn(2, rng.randint(1, 9), rng.randint(1, 100), channels).to(dtype)
    shape, geometry = (channels, 1, taps), {"padding": taps // 2, "groups": channels}
    expected = nn.grad.conv1d_weight(x.double().mT, shape, grad.double().mT, **geometry)
    assert_close(filter_gradient(grad, x, taps), expected.float(), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("path", ["cpu", "gpu", "compiled"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_masked_batch_norm_is_batch_norm_of_the_real_frames(seed, path, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(layers, "tuned_for_cpu", lambda _: path == "cpu")
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: path == "compiled")
    rng, relu = random.Random(seed), [None, "before", "after"][seed % 3]
    channels, frames = rng.choice([5, 40, 600]), rng.choice([20, 150, 1000])
    ours, reference = BatchNorm(channels), nn.BatchNorm1d(channels)
    nn.init.uniform_(ours.weight, 0.5, 1.5)
    nn.init.normal_(ours.bias)
    reference.load_state_dict(copy.deepcopy(ours.state_dict()))
    x = (2 * torch.randn(3, frames, channels) + 1).to(dtype).requires_grad_()
    lengths = [rng.randint(1, frames), frames, 3] if seed % 4 else [frames] * 3
    real = frame_mask(torch.tensor(lengths), frames)[..., 0]

    y = ours(x, real[..., None] if seed % 4 else None, relu)
    unclipped = reference(x[real].float().relu() if relu == "before" else x[real].float())
    expected = unclipped.relu() if relu == "after" else unclipped
    grad = torch.randn_like(y)
    grad[real] *= unclipped.abs() > 1e-3  # at the ReLU's corner, rounding decides the slope
    assert_close(y[real].float(), expected, atol=tolerance, rtol=tolerance)
    assert not y[~real].any()
    ours_back = torch.autograd.grad(y, [x, *ours.parameters()], grad)
    theirs_back = torch.autograd.grad(expected, [x, *reference.parameters()], grad[real].float())
    assert_close(ours_back, theirs_back, atol=5 * tolerance, rtol=tolerance)
    assert_close(
        (ours.running_mean, ours.running_var), (reference.running_mean, reference.running_var), atol=1e-4, rtol=1e-4
    )


def test_the_cpu_norm_keeps_a_small_spread_beside_a_large_mean():
    x = 1000 + 0.1 * torch.randn(4, 500, 8)
    expected = F.batch_norm(x.double().mT, None, None, training=True).mT
    assert_close(BatchNorm(8)(x), expected.float(), atol=2e-3, rtol=0)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("relu", [None, "before", "after"])
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_the_cpu_norm_passes_on_what_is_not_finite_so_that_the_step_is_skipped(dtype, relu, poison):
    x = torch.randn(2, 50, 8).to(dtype)
    x[1, 7, 3] = poison
    y = BatchNorm(8)(x.requires_grad_(), None, relu)
    y.sum().backward()
    assert y.isfinite().flatten(0, 1).all(0).tolist() == [channel != 3 for channel in range(8)]
    assert not x.grad.isfinite().all()


def test_the_cpu_kernels_give_the_same_bits_on_any_number_of_threads():
    (grad, x), results, threads = torch.randn(2, 7, 900, 96), [], torch.get_num_threads()
    for count in 1, 2, threads:
        torch.set_num_threads(count)
        y = BatchNorm(96)(x.requires_grad_())
        results.append([y, *torch.autograd.grad(y, x, grad), filter_gradient(grad, x, 9)])
        assert torch.get_num_threads() == count
    assert_close(results[0], results[1], atol=0, rtol=0)


@pytest.mark.parametrize("channels", [16, 64])
@pytest.mark.parametrize("seed", range(8))
def test_bf16_depthwise_gradients_match_conv1d(seed, channels):
    rng = random.Random(seed)
    conv = Conv(channels, channels, rng.choice([5, 33]), dilation=rng.randint(1, 2), groups=channels)
    x = torch.randn(2, rng.randint(1, 80), channels, requires_grad=True)
    with torch.autocast("cpu"):
        ours = conv(x).float()
    expected = nn.Conv1d.forward(conv, x.mT).mT
    grad = torch.randn_like(expected)
    results = ([y, *torch.autograd.grad(y, [x, conv.weight], grad)] for y in (ours, expected))
    assert_close(*results, atol=0.15, rtol=0.02)


def test_bf16_attention_matches_the_fused_kernel_and_ignores_padding():
    inputs = torch.randn(3, 2, 2, 30, 16, requires_grad=True)
    mask = frame_mask(torch.tensor([30, 4]), 30).mT[:, None]
    ours, expected = attend(*inputs.bfloat16(), mask).float(), F.scaled_dot_product_attention(*inputs, mask)
    grad = torch.randn_like(expected)
    assert_close(*([y, *torch.autograd.grad(y, inputs, grad)] for y in (ours, expected)), atol=0.06, rtol=0.03)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.999])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    y = Dropout(rate)(torch.ones(999, 1001))
    assert (y == 0).float().mean() == pytest.approx(rate, abs=0.005)
    assert y.mean() == pytest.approx(1, abs=0.05)


def test_a_kernel_runs_where_it_cannot_be_cached(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(lambda x: x + 1)
    assert jit.kernel(lambda x: x + 1)(2) == 3
