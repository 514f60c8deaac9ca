import torch
import torchaudio
from torch.testing import assert_close

from voxtrain.models.features import FeatureConfig, LogMel
from voxtrain.models.masking import MaskConfig, mask_features


def test_log_mels_match_torchaudio():
    audio = torch.randn(2, 8123)
    mel = torchaudio.transforms.MelSpectrogram(
        16_000, 512, 320, 160, n_mels=64, pad_mode="constant", mel_scale="slaney"
    )
    ours, _ = LogMel(FeatureConfig(normalize="none"))(audio)
    assert_close(ours, (mel(audio) + 1e-6).log().mT, atol=1e-3, rtol=1e-4)


def test_silence_gives_finite_features():
    features, _ = LogMel(FeatureConfig())(torch.zeros(2, 800), torch.tensor([800, 1]))
    assert features.isfinite().all()


def test_masks_stay_within_their_widths_and_off_the_padding():
    config = MaskConfig(bands=1, band_width=5, spans=1, span_width=30, span_share=0.2)
    masked = mask_features(torch.ones(400, 200, 20), torch.tensor([50, 200]).repeat(200), config) == 0
    spans, bands = masked.all(2), masked.all(1)
    assert set(bands.sum(1).tolist()) == set(range(6))
    assert set(spans[0::2].sum(1).tolist()) == set(range(11))
    assert spans[1::2].sum(1).max() == 30
    assert not spans[0::2, 50:].any()
