import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from benchmarks import textbook
from voxtrain.models.ctc import CtcConfig, CtcModel
from voxtrain.models.ctc_losses import ctc_loss, frames_needed
from voxtrain.models.features import FeatureConfig
from voxtrain.models.masking import MaskConfig
from voxtrain.models.quartznet import LAYOUTS, QuartzNet


def small_model():
    return CtcModel(CtcConfig(FeatureConfig(), LAYOUTS["small"], 29))


@pytest.mark.parametrize(("size", "count"), [("5x5", 6_713_181), ("10x5", 12_818_781), ("15x5", 18_924_381)])
def test_sizes_have_the_published_parameter_counts(size, count):
    assert sum(p.numel() for p in QuartzNet(LAYOUTS[size], 64, 29).parameters()) == count


@pytest.mark.parametrize(("size", "repeats"), [("5x5", 1), ("10x5", 2), ("15x5", 3)])
def test_outputs_and_gradients_match_the_textbook_model(size, repeats):
    # In float64, because a deep untrained BatchNorm network amplifies rounding.
    ours, reference = QuartzNet(LAYOUTS[size], 64, 29).double(), textbook.QuartzNet(repeats).double()
    reference.load_state_dict(ours.state_dict())
    x = torch.randn(2, 61, 64, dtype=torch.double)
    y, expected = ours(x, torch.tensor([61, 61]))[0], reference(x.mT).mT
    assert_close(y, expected, atol=1e-6, rtol=1e-6)
    grad = torch.randn_like(y)
    y.backward(grad)
    expected.backward(grad)
    for name, parameter in ours.named_parameters():
        theirs = reference.get_parameter(name).grad
        assert (parameter.grad - theirs).norm() <= 1e-5 * theirs.norm(), name


def test_a_clip_gives_the_same_output_alone_and_in_a_padded_batch():
    model, lengths = small_model(), torch.tensor([16_000, 7_777, 801, 1])
    audio = torch.randn(4, 20_000) * (torch.arange(20_000) < lengths[:, None])
    for _ in range(30):  # untrained running statistics would flatten every output
        model(audio, lengths)
    together, frames = model.eval()(audio, lengths)
    assert together[0, : frames[0]].std(0).min() > 0.01
    for index, length in enumerate(lengths):
        alone, _ = model(audio[index, None, :length], length[None])
        assert_close(alone[0], together[index, : frames[index]], atol=1e-4, rtol=1e-4)


def test_more_padding_does_not_change_training():
    model, lengths = small_model(), torch.tensor([16_000, 9_000])
    audio = torch.randn(2, 16_000) * (torch.arange(16_000) < lengths[:, None])
    tight, frames = model(audio, lengths)
    loose, _ = model(F.pad(audio, (0, 16_000)), lengths)
    for index, count in enumerate(frames):
        assert_close(tight[index, :count], loose[index, :count], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_stays_finite_on_silence_and_clipping(dtype):
    model, audio = small_model(), torch.stack([torch.zeros(4000), torch.randn(4000).sign()])
    with torch.autocast("cpu", dtype):
        log_probs, frames = model(audio, torch.tensor([4000, 4000]))
    ctc_loss(log_probs, frames.tolist(), torch.tensor([[2, 3], [4, 4]]), [2, 2]).mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_forward_pass_is_one_graph_with_no_read_on_the_host():
    model = torch.compile(small_model(), backend="eager", fullgraph=True)
    log_probs, _ = model(torch.randn(2, 4800), torch.tensor([4800, 900]), MaskConfig())
    assert_close(log_probs.exp().sum(-1), torch.ones(log_probs.shape[:2]))


@pytest.mark.parametrize("seed", range(20))
def test_frames_needed_is_where_the_loss_turns_finite(seed):
    rng = random.Random(seed)
    tokens = [rng.randint(1, 2) for _ in range(rng.randint(2, 8))]
    needed, log_probs = frames_needed(tokens), torch.randn(2, 20, 3).log_softmax(-1)
    loss = ctc_loss(log_probs, [needed, needed - 1], torch.tensor([tokens] * 2), [len(tokens)] * 2)
    assert loss.isfinite().tolist() == [True, False]
