import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from benchmarks import textbook
from voxtrain.models.cpu.gru import final_states
from voxtrain.models.embedder import WIDTHS, Embedder, EmbedderConfig
from voxtrain.models.features import FeatureConfig
from voxtrain.models.ge2e import Ge2eLoss
from voxtrain.models.layers import frame_mask
from voxtrain.models.margin import MarginConfig, MarginSoftmax
from voxtrain.models.noise import NoiseConfig, Surroundings, add_noise, reverberate, synthetic_room
from voxtrain.models.pooling import AttentiveStatistics
from voxtrain.models.raw_gru import RawGru
from voxtrain.models.resnet import ResNet34
from voxtrain.models.tdnn import Ecapa

KINDS = ["ecapa_small", "ecapa512", "resnet34", "xvector", "raw_gru"]


def embedder(encoder, channels=None):
    usual, size = WIDTHS[encoder]
    return Embedder(EmbedderConfig(FeatureConfig(mels=80, normalize="mean"), encoder, channels or usual, size))


@pytest.mark.parametrize(
    ("encoder", "count", "digits"),
    [
        ("ecapa512", 6_190_720, 0),
        ("ecapa1024", 14_660_000, -4),
        ("resnet34", 6_600_000, -5),
        ("xvector", 4_600_000, -5),
        ("raw_gru", 32_000_000, -6),
    ],
)
def test_encoders_have_the_published_parameter_counts(encoder, count, digits):
    assert round(sum(p.numel() for p in embedder(encoder).parameters()), digits) == count


def assert_same_function(ours, reference):
    x = torch.randn(4, 30, 80, dtype=torch.double, requires_grad=True)
    y, expected = ours(x, None), reference(x.mT)
    assert_close(y, expected)
    grad = torch.randn_like(y)
    slopes = torch.autograd.grad(expected, x, grad)[0]
    assert_close(torch.autograd.grad(y, x, grad)[0], slopes)
    single = ours.float()(x.float(), None)  # the CPU kernels take no float64
    assert (single - expected).norm() < 1e-3 * expected.norm()
    assert (torch.autograd.grad(single, x, grad.float())[0] - slopes).norm() < 0.02 * slopes.norm()


def test_ecapa_matches_the_textbook_model_in_outputs_and_gradients():
    ours, reference = Ecapa(80, 512, 192).double(), textbook.Ecapa(512).double()
    weights = {name.removeprefix("pool."): value for name, value in ours.state_dict().items()}
    weights["attend.weight"] = torch.cat([weights.pop("frame.weight"), weights.pop("context.weight")[..., None]], 1)
    weights["attend.bias"] = weights.pop("frame.bias")
    reference.load_state_dict(weights)
    assert_same_function(ours, reference)


def test_the_gradient_of_attentive_pooling_in_a_padded_batch_is_the_numerical_one():
    pool, mask = AttentiveStatistics(3, 2).double(), frame_mask(torch.tensor([5, 2]), 5)
    assert torch.autograd.gradcheck(lambda x: pool(x, mask), torch.randn(2, 5, 3).double().requires_grad_())


def test_resnet_matches_the_textbook_model_in_outputs_and_gradients():
    ours, reference = ResNet34(80, 4, 256).double(), textbook.ResNet34(4).double()
    reference.load_state_dict(ours.state_dict())
    assert_same_function(ours, reference)


def test_the_raw_encoder_matches_the_textbook_model():
    ours, reference = RawGru(16, 8).eval(), textbook.RawGru(16, 8).eval()
    torch.nn.init.normal_(ours.gain), torch.nn.init.normal_(ours.shift)
    weights, audio = ours.state_dict(), 0.1 * torch.randn(2, 4000).cumsum(1) / 30 + 0.05
    stem = weights.pop("first.weight")[:, None], weights.pop("gain"), weights.pop("shift")
    reference.load_state_dict(weights | dict(zip(["stem.0.weight", "stem.1.weight", "stem.1.bias"], stem, strict=True)))
    assert_close(ours(audio, None), reference(audio[:, None]), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_the_cpu_gru_matches_torchs_on_packed_sequences_in_outputs_and_gradients(seed):
    rng, bf16 = random.Random(seed), seed % 3 == 0
    gru = torch.nn.GRU(5, rng.randint(1, 9), rng.randint(1, 3), batch_first=True, bidirectional=True)
    x = torch.randn(rng.randint(1, 4), rng.randint(1, 15), 5, requires_grad=True)
    lengths = torch.randint(1, x.shape[1] + 1, [len(x)])
    packed = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
    expected = torch.cat(tuple(gru(packed)[1][-2:]), 1)
    with torch.autocast("cpu", enabled=bf16):
        ours = final_states(gru, x, frame_mask(lengths, x.shape[1]))
    grad = torch.randn_like(expected)
    results = ([y, *torch.autograd.grad(y, [x, *gru.parameters()], grad)] for y in (ours, expected))
    assert_close(*results, atol=0.03 if bf16 else 1e-5, rtol=0.03 if bf16 else 1e-5)


@pytest.mark.parametrize("encoder", KINDS)
def test_an_embedding_is_the_same_alone_and_in_a_batch(encoder):
    model, lengths = embedder(encoder, 16), torch.tensor([8_000, 5_555, 800, 30])
    audio = torch.randn(4, 9_000) * (torch.arange(9_000) < lengths[:, None])
    with torch.no_grad():
        for _ in range(20):  # untrained running statistics would flatten every output
            model(audio, lengths)
        together = F.normalize(model.eval()(audio, lengths))
        alone = torch.cat([F.normalize(model(clip[None, :n])) for clip, n in zip(audio, lengths, strict=True)])
    assert (together[0] - together[1]).norm() > 0.01
    assert_close(alone, together, atol=2e-4, rtol=0)


@pytest.mark.parametrize("samples", [800, 6_000])
@pytest.mark.parametrize("mixed", [False, True], ids=["all silent", "mixed"])
@pytest.mark.parametrize("encoder", KINDS)
def test_fp16_stays_finite_on_silent_clipped_and_short_audio(encoder, mixed, samples):
    model, audio = embedder(encoder, 16), torch.zeros(6, samples)
    if mixed:
        audio[2:4], audio[4], audio[5] = torch.randn(2, samples).sign(), 1.0, 0.1 * torch.randn(samples)
    labels, size = torch.tensor([0, 0, 1, 1, 2, 2]), model.config.size
    head, ge2e = MarginSoftmax(MarginConfig(top_k=1), 3, size), Ge2eLoss("softmax", 3)
    with torch.autocast("cpu", torch.float16):
        embeddings = model(audio)
        losses = head(embeddings, labels, torch.tensor(1.0))[0].mean(), ge2e(embeddings, labels)[0].mean()
        inferred = model.eval()(audio, torch.full((6,), samples))
    sum(losses).backward()
    gradients = [p.grad for module in (model, head, ge2e) for p in module.parameters()]
    assert all(x.isfinite().all() for x in (embeddings, inferred, *losses, *gradients))


def test_noise_comes_at_the_stated_ratio():
    audio = torch.randn(5, 4000) * torch.rand(5, 1)
    noise = add_noise(audio, torch.randn(999), 7, 7) - audio
    assert_close(10 * (audio.square().sum(1) / noise.square().sum(1)).log10(), torch.full((5,), 7.0))


def test_reverberation_is_a_convolution_at_the_same_level():
    audio, response = torch.randn(2, 4090), torch.randn(1, 300)
    wet = F.conv1d(F.pad(audio[:, None], (299, 0)), response.flip(1)[None])[:, 0]
    assert_close(reverberate(audio, response), F.normalize(wet) * audio.norm(dim=1, keepdim=True), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["share", "room_share", "babble_share"])
def test_the_stated_share_of_clips_is_changed_and_silence_stays_finite(kind):
    config, audio = NoiseConfig(**{"share": 0, "room_share": 0, kind: 0.6}), torch.randn(50, 800)
    assert (Surroundings(config, torch.randn(9000), torch.randn(3, 50))(audio) != audio).any(1).sum() == 30
    assert not Surroundings(config, torch.zeros(900), torch.randn(1, 5))(torch.zeros(4, 800)).any()


def test_synthetic_rooms_have_the_stated_decay_and_energy():
    rooms = torch.stack([synthetic_room(16_000, torch.default_generator) for _ in range(200)]).double()
    left = 10 * rooms[:, 1:].square().flip(1).cumsum(1).flip(1).log10()  # Schroeder's decay curve
    decay = 3 * (left > left[:, :1] - 20).sum(1) / 16_000
    assert 0.08 < decay.min() < 0.15 and 0.6 < decay.max() < 0.8
    assert -15 <= left[:, 0].min() < -14 and 4 < left[:, 0].max() <= 5 and (rooms[:, 0] == 1).all()
