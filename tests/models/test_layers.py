import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from voxtrain.models.blocks import attend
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
    conv = Conv(6, 6, kernel, stride=stride, dilation=dilation, groups=groups).double()
    x = torch.randn(2, rng.randint(1, 50), 6, dtype=torch.double, requires_grad=True)
    ours = conv(x)
    expected = F.conv1d(x.mT, conv.weight, None, stride, dilation * (kernel // 2), dilation, groups).mT
    assert_close(ours, expected)
    grad = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(y, [x, conv.weight], grad) for y in (ours, expected)))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_masked_batch_norm_is_batch_norm_of_the_real_frames(compiled, dtype, tolerance):
    ours, reference = BatchNorm(5), nn.BatchNorm1d(5)
    nn.init.uniform_(ours.weight, 0.5, 1.5)
    nn.init.normal_(ours.bias)
    reference.load_state_dict(copy.deepcopy(ours.state_dict()))
    x = (2 * torch.randn(3, 20, 5) + 3).to(dtype).requires_grad_()
    mask = frame_mask(torch.tensor([20, 3, 11]), 20)
    real, grad = mask[..., 0], torch.randn(3, 20, 5).to(dtype)

    y = (torch.compile(ours, backend="aot_eager", fullgraph=True) if compiled else ours)(x, mask)
    expected = reference(x[real].float())
    close = {"atol": tolerance, "rtol": tolerance}
    assert_close(y[real].float(), expected, **close)
    assert not y[~real].any()
    assert_close(
        torch.autograd.grad(y, [x, *ours.parameters()], grad),
        torch.autograd.grad(expected, [x, *reference.parameters()], grad[real].float()),
        **close,
    )
    assert_close((ours.running_mean, ours.running_var), (reference.running_mean, reference.running_var))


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
