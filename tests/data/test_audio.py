from dataclasses import replace
from pathlib import Path

import av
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
        ("a.wav", 11_025, 1, "PCM_U8"),
        ("a.wav", 16_000, 1, "PCM_32"),
        ("a.wav", 48_000, 1, "DOUBLE"),
        ("a.nist", 8_000, 2, "ULAW"),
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


def encode(path, samples, codec, rate=44_100):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return str(path)


def chirp(seconds, rate):
    time = np.arange(seconds * rate) / rate
    return (0.5 * np.sin(2 * np.pi * (200 * time + 30 * time**2))).astype(np.float32)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.m4a", "aac"), ("a.m4a", "alac"), ("a.webm", "libopus"), ("a.mp3", "mp3")]
)
def test_compressed_files_and_their_segments_line_up_with_the_original(tmp_path, name, codec):
    path, original = encode(tmp_path / name, chirp(20, 48_000), codec, 48_000), chirp(20, 16_000)
    for audio in path, Path(path).read_bytes():
        assert len(read(audio)) == pytest.approx(len(original), abs=400)
        for start in 0, 0.1, 7.123, 19:
            part = read(audio, start=start, duration=1.0)
            assert (
                np.corrcoef(part, original[round(16_000 * start) :][:16_000])[0, 1] > 0.99
            )  # a sample off at 7 s: 0.97


def test_a_tag_that_is_not_utf8_does_not_matter(tmp_path):
    content = Path(encode(tmp_path / "a.m4a", chirp(1, 16_000), "aac", 16_000)).read_bytes()
    assert b"Lavf" in content and b"SoundHandler" in content  # tags of the file and of its stream
    tagged = content.replace(b"Lavf", b"Caf\xe9").replace(b"SoundHandler", b"S\xf8undHandler")
    assert np.array_equal(read(tagged), read(content))


def test_an_mp3_with_no_length_in_its_header_is_read_whole(tmp_path):
    loud_then_quiet = np.random.default_rng(0).uniform(-0.5, 0.5, 441_000) * (np.arange(441_000) < 44_100)
    soundfile.write(tmp_path / "a.mp3", loud_then_quiet, 44_100, bitrate_mode="VARIABLE", compression_level=0.3)
    content = (tmp_path / "a.mp3").read_bytes()
    second_frame = content.index(b"\xff\xfb", 100)
    assert b"Xing" in content[:second_frame]
    assert len(whole := read(content[second_frame:])) == pytest.approx(160_000, abs=1500)
    assert np.abs(read(content[second_frame:], start=0.75, duration=0.2) - whole[12_000:15_200])[50:-50].max() < 1e-3


def test_a_playlist_in_place_of_audio_opens_nothing(tmp_path):
    tone(tmp_path / "other.wav")
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(UnusableRow, match="unreadable"):
        read(str(tmp_path / "a.m4a"))


def test_a_name_is_found_however_its_accents_are_written(tmp_path):
    tone(tmp_path / "cafe\u0301.wav")
    assert len(read(str(tmp_path / "caf\u00e9.wav"))) == 4800


@pytest.mark.parametrize(("name", "channels"), [("a.wav", 1), ("a.wav", 2), ("a.flac", 5)])
def test_16_bit_audio_is_what_libsndfile_makes_of_it(tmp_path, name, channels):
    samples = np.random.default_rng(0).integers(-(2**15), 2**15, (999, channels), np.int16)
    soundfile.write(tmp_path / name, samples, 16_000)
    decoded = read(str(tmp_path / name))
    assert decoded.dtype == np.float32
    np.testing.assert_allclose(decoded, soundfile.read(tmp_path / name, always_2d=True)[0].mean(1), atol=1e-7)
