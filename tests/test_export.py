import json

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
import transformers

import voxtrain
from tests.helpers import command, read_jsonl
from tests.pretrained import save_pretrained
from tests.stored import write_stored
from voxtrain.asr.recognizer import Recognizer
from voxtrain.data.symbols import read
from voxtrain.data.text import Vocabulary
from voxtrain.model_folder import write_model
from voxtrain.models.conformer import ConformerLayout
from voxtrain.models.ctc import CtcConfig, CtcModel
from voxtrain.models.embedder import Embedder, EmbedderConfig
from voxtrain.models.features import FeatureConfig
from voxtrain.models.quartznet import Layout
from voxtrain.speaker.verifier import Verifier

slow = pytest.mark.slow


def saved(folder, opened):
    """Untrained, but with running statistics, so that its output follows its input."""
    for _ in range(20):
        opened.model(torch.randn(4, 8000) * torch.rand(4, 8000).cumsum(1).sin(), torch.full([4], 8000))
    write_model(folder, opened.files(), {"step": 0, "synthetic": True, "metrics": {}, "settings": {}})
    return folder


def exported(folder, *flags):
    command("export", folder, "--output", path := folder.parent / "out.onnx", *flags)
    assert b"site-packages" not in path.read_bytes() and b".py" not in path.read_bytes()[:10_000]
    session = onnxruntime.InferenceSession(path)
    return session, json.loads(session.get_modelmeta().custom_metadata_map["voxtrain"])


@pytest.fixture
def clips(speech):
    one, two, three = (
        soundfile.read(row["audio_filepath"], dtype="float32")[0] for row in read_jsonl(speech / "dev.jsonl")[:3]
    )
    return [one[:4001], two, np.concatenate([one, two, three] * 3)]


@pytest.mark.parametrize(
    "kind",
    [
        Layout(2, (11, 16), ((5, 16),), 2, (5, 16), 16),
        *(
            pytest.param(kind, marks=slow)
            for kind in (Layout(4, (1, 16), ((5, 16),), 1, (5, 16), 16, 4), ConformerLayout(4, 8, 16, 1, 2, 9))
        ),
        *(pytest.param(kind, marks=slow) for kind in ("wav2vec2", "hubert", "wavlm", "parakeet")),
    ],
    ids=["quartznet", "2d", "fastconformer", "wav2vec2", "hubert", "wavlm", "parakeet"],
)
def test_a_recogniser_writes_the_same_in_onnxruntime(tmp_path, clips, kind):
    if isinstance(kind, str):
        save_pretrained(tmp_path / "model", kind)
    else:
        model = CtcModel(CtcConfig(FeatureConfig(), kind, 6))
        saved(tmp_path / "model", Recognizer(model, Vocabulary.of_characters(["abc "]), "basic"))
    session, about = exported(tmp_path / "model")
    for clip, expected in zip(clips, voxtrain.load(tmp_path / "model").transcribe(clips, 16_000), strict=True):
        path = session.run(None, {"audio": clip[None]})[0][0].argmax(-1)
        tokens = path[np.diff(path, prepend=-1) != 0]
        assert " ".join("".join(about["tokens"][token] for token in tokens).split()) == expected
    assert len(expected) > 5


@pytest.mark.parametrize(
    "encoder",
    ["ecapa_small", *(pytest.param(name, marks=slow) for name in ("ecapa512", "resnet34", "xvector", "raw_gru"))],
)
def test_a_speaker_encoder_embeds_the_same_in_onnxruntime(tmp_path, clips, encoder):
    model = Embedder(EmbedderConfig(FeatureConfig(mels=24), encoder, 16, 12))
    session, _ = exported(saved(tmp_path / "model", Verifier(model, frozenset())))
    for clip, expected in zip(clips, voxtrain.load(tmp_path / "model").embed(clips, 16_000), strict=True):
        assert session.run(None, {"audio": clip[None]})[0][0] @ expected > 0.9999


@pytest.mark.parametrize(("stored", "vocoder"), [("tts", False), pytest.param("tts-transformer", True, marks=slow)])
def test_a_voice_speaks_the_same_in_onnxruntime(tmp_path, stored, vocoder):
    voice, flags = voxtrain.load(write_stored(tmp_path / "model", stored)), []
    if vocoder:
        config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=16, initializer_range=0.1)
        transformers.SpeechT5HifiGan(config).save_pretrained(tmp_path / "vocoder")
        voice.use_vocoder(tmp_path / "vocoder")
        flags = ["--vocoder", tmp_path / "vocoder"]
    else:
        voice.to_audio = lambda mels: mels.numpy()
    session, _ = exported(tmp_path / "model", *flags)
    for text, speed in ("a", 1), ("the cat", 0.7), ("that cat ate the hat " * 9, 1.5):
        tokens, _ = voice.alphabet.encode(read(text, voice.alphabet.config))
        inputs = {"tokens": np.array(tokens), "speaker": np.array(1), "speed": np.array(speed, np.float32)}
        np.testing.assert_allclose(session.run(None, inputs)[0], voice.speak(text, "b", speed), atol=1e-3)


def test_a_file_that_disagrees_with_pytorch_is_not_kept(tmp_path, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *given: [run(*given)[0] + 0.1])
    with pytest.raises(SystemExit, match="Nothing was written"):
        command("export", write_stored(tmp_path / "model", "asr"), "--output", tmp_path / "out.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
