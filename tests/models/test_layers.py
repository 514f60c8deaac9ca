import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from voxtrain.models.layers import BatchNorm, Conv, frame_mask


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
