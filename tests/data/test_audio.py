from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.helpers import tone
from voxtrain.data.audio import CachingDecoder, Decoder, probe
from voxtrain.data.errors import UnusableRow
from voxtrain.data.rows import Row


def read(audio, speed=1.0, **fields):
    return Decoder().read(replace(probe(Row("id", "here", audio, **fields), 16_000), speed=speed))


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 8_000, 1, "ULAW"),
        ("a.wav", 44_100, 2, "PCM_24"),
        ("a.wav", 96_000, 6, "FLOAT"),
        ("a.flac", 22_050, 2, "PCM_16"),
        ("a.ogg", 48_000, 2, "OPUS"),
        ("a.mp3", 44_100, 1, "MPEG_LAYER_III"),
    ],
)
def test_any_rate_and_channel_count_gives_the_same_tone(tmp_path, name, rate, channels, subtype):
    path = tone(tmp_path / name, 1.0, rate, channels, subtype=subtype)
    for samples in read(path), read(Path(path).read_bytes()):
        assert (samples.dtype, len(samples), pitch(samples)) == (np.float32, 16_000, 440)
        assert samples.std() == pytest.approx(0.5 / 2**0.5, rel=0.05)


def test_speed_raises_the_pitch_and_shortens_the_clip(tmp_path):
    samples = read(tone(tmp_path / "a.wav", 1.0), speed=1.25)
    assert (len(samples), pitch(samples)) == (12_800, 550)


def test_a_segment_is_its_part_of_the_file(tmp_path):
    whole = np.random.default_rng(0).uniform(-1, 1, 32_000).astype(np.float32)
    soundfile.write(tmp_path / "a.wav", whole, 16_000, "FLOAT")
    assert np.array_equal(read(str(tmp_path / "a.wav"), start=0.5, duration=1.0), whole[8_000:24_000])
    with pytest.raises(UnusableRow, match="outside the file"):
        read(str(tmp_path / "a.wav"), start=1.5, duration=1.0)


def test_broken_files_are_named_for_what_they_are(tmp_path):
    soundfile.write(tmp_path / "nan.wav", np.full(800, np.nan), 16_000, "FLOAT")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 16_000)
    (tmp_path / "text.wav").write_text("not audio")
    flac = Path(tone(tmp_path / "cut.flac", 5.0))
    flac.write_bytes(flac.read_bytes()[: flac.stat().st_size // 2])
    reasons = {"nan.wav": "NaN", "empty.wav": "empty", "text.wav": "unreadable", "no.wav": "no such file"}
    for name, reason in (reasons | {"cut.flac": "truncated|unreadable"}).items():
        with pytest.raises(UnusableRow, match=reason):
            read(str(tmp_path / name))


def test_the_cache_gives_the_same_samples_without_the_file(tmp_path):
    path, cache = tone(tmp_path / "a.ogg", 2.0, 48_000, subtype="OPUS"), CachingDecoder()
    crop = replace(cache.probe(Row("a", "a", path), 16_000), first=50_000, frames=9_000, speed=1.1)
    decoded = cache.read(crop)
    Path(path).unlink()
    assert np.array_equal(cache.read(crop), decoded)
