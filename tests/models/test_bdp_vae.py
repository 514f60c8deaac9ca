import math

import numpy as np
import pytest
import soundfile
import torch
from torch.testing import assert_close

from tests.helpers import read_jsonl
from voxtrain.models.bdp_vae import BdpVae, NetworkConfig, VaeConfig
from voxtrain.models.mels import MelConfig, Mels
from voxtrain.tts.scoring import mel_cepstral_distortion


def tiny(blocks="convolution"):
    network = NetworkConfig(blocks, width=16, encoder_layers=1, decoder_layers=1, encoder_dropout=0, postnet_width=8)
    model = BdpVae(VaeConfig(MelConfig(), network, symbols=5, speakers=2))
    for parameter in model.parameters():  # many start at zero, which would hide a leak
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def inputs():
    lengths, counts = torch.tensor([9000, 5000]), torch.tensor([9, 4])
    audio = 0.1 * torch.randn(2, 10_240) * (torch.arange(10_240) < lengths[:, None])
    return audio, lengths, torch.randint(15, (2, 9)), counts, torch.tensor([0, 1])


@pytest.fixture(scope="module")
def clip(speech):
    return soundfile.read(read_jsonl(speech / "dev.jsonl")[0]["audio_filepath"], dtype="float32")[0]


def test_mels_match_speecht5_in_a_padded_batch(clip):
    from transformers import SpeechT5FeatureExtractor

    clips = [clip + 1e-3 * np.random.default_rng(0).standard_normal(len(clip), np.float32), clip[3000:9001]]
    audio = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(x) for x in clips], batch_first=True)
    mels, frames = Mels(MelConfig())(audio, torch.tensor([len(x) for x in clips]))
    for x, ours, count in zip(clips, mels, frames, strict=True):
        theirs = SpeechT5FeatureExtractor()(audio_target=x, sampling_rate=16_000)["input_values"][0]
        assert_close(ours[:count], torch.as_tensor(theirs), atol=2e-3, rtol=0)


def test_griffin_lim_gives_audio_with_those_mels(clip):
    mels, length = Mels(MelConfig()), torch.tensor([len(clip)])
    target = mels(torch.from_numpy(clip)[None], length)[0][0]
    again = mels(mels.griffin_lim(target)[None], length)[0][0, : len(target)]
    assert (10**again - 10**target).norm() < 0.25 * (10**target).norm()
    assert len(mels.griffin_lim(target[:1])) == 256


@pytest.mark.parametrize("blocks", ["convolution", "transformer"])
def test_padding_reaches_neither_the_paths_nor_the_speech(blocks):
    model, (audio, lengths, tokens, counts, speakers) = tiny(blocks).eval(), inputs()

    def outputs(audio, lengths, *text):
        mels, frames = model.standard_mels(audio, lengths)
        posterior, prior, _ = model.posterior(encoded := model.encode(*text), mels, frames)
        spoken, length = model.synthesize(encoded)
        rebuilt = model.decode(encoded, posterior.best(), frames)[1]
        return posterior.marginals[-1, :20, :4], posterior.kl(prior)[-1], rebuilt[-1, :20], spoken[-1, : length[-1]]

    alone = outputs(audio[1:, :5000], lengths[1:], tokens[1:, :4], counts[1:], speakers[1:])
    assert_close(outputs(audio, lengths, tokens, counts, speakers), alone, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("blocks", ["convolution", "transformer"])
def test_padding_all_texts_changes_no_term_that_is_not_sampled(blocks):
    model, (audio, lengths, tokens, *rest), terms = tiny(blocks).eval(), inputs(), []
    for extra in 0, 7:
        padded = torch.nn.functional.pad(tokens, (0, extra))
        found = model(audio, lengths, padded, *rest, torch.tensor(0.25), "marginals")
        terms.append([found[name] for name in ("alignment", "kl", "duration", "length")])
    assert_close(*terms, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("estimator", ["marginals", "reinforce"])
def test_the_loss_is_its_terms_and_reaches_every_weight(estimator, dtype):
    model = tiny()
    with torch.autocast("cpu", dtype):
        terms = model(*inputs(), torch.tensor(0.25), estimator)
    loss = terms.pop("loss")
    assert terms["kl"] > 0
    assert_close(loss, sum(terms.values()) - 0.75 * terms["kl"])
    (loss / 56).backward()
    assert [name for name, p in model.named_parameters() if not (p.grad.isfinite().all() and p.grad.any())] == []


def test_the_flat_start_alone_finds_the_boundaries_of_long_clips():
    model, sounds, clips, truths = BdpVae(tiny().config).eval(), torch.randn(5, 80), [], []
    for _ in range(20):
        symbols, durations = torch.randint(1, 5, (100,)).cumsum(0) % 5, torch.randint(2, 10, (100,))
        mels = sounds[symbols].repeat_interleave(durations, 0)
        clips.append((0.3 * (mels + torch.randn_like(mels) + 3 * torch.randn(80)), 3 * symbols))
        truths.append(durations)
    model.flat_start(clips)
    mels, tokens = clips[0]
    text = model.encode(tokens[None], torch.tensor([100]), torch.tensor([0]))
    best = model.posterior(text, (mels[None] - model.mel_mean) / model.mel_spread, torch.tensor([len(mels)]))[0].best()
    assert ((best[0].sum(0).cumsum(0) - truths[0].cumsum(0)).abs() <= 1).float().mean() > 0.9


def test_the_baseline_remembers_earlier_batches_and_not_this_one():
    model, frames = tiny(), torch.tensor([10])
    means = [model._mean_error(torch.tensor([error]), frames).item() for error in (10.0, 30.0, 1000.0)]
    assert means == pytest.approx([1, 1, (0.95 * 1 + 3) / 1.95])


def test_distortion_ignores_tempo_and_gain_and_measures_a_ripple_in_decibels():
    mels = torch.randn(20, 80)
    assert mel_cepstral_distortion(mels, mels.repeat_interleave(2, 0) + 1) == (pytest.approx(0, abs=1e-2), 40)
    ripple = 0.05 * torch.cos(3 * math.pi * (torch.arange(80) + 0.5) / 80)  # 1 dB at its peaks
    total, steps = mel_cepstral_distortion(mels, mels + ripple)
    assert total / steps == pytest.approx(0.5**0.5, rel=1e-3)
