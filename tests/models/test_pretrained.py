import json

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.testing import assert_close

import voxtrain
from tests.pretrained import save_pretrained
from voxtrain.models.conformer import CONFORMERS
from voxtrain.models.ctc import CtcConfig, CtcModel
from voxtrain.models.features import FeatureConfig
from voxtrain.models.layers import drop

LENGTHS = torch.tensor([16_000, 7_777, 801])


def padded_noise():
    return (0.3 + torch.randn(3, 20_000)) * (torch.arange(20_000) < LENGTHS[:, None])


@pytest.mark.parametrize("kind", ["wav2vec2", "wav2vec2-large", "hubert", "wavlm", "parakeet"])
def test_a_clip_in_a_padded_batch_gets_what_transformers_gives_it_alone(tmp_path, kind):
    theirs, ours, audio = save_pretrained(tmp_path, kind), voxtrain.load(tmp_path), padded_noise()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(tmp_path)
    together, frames = ours.model(audio, LENGTHS)
    for index, length in enumerate(LENGTHS.tolist()):
        alone = theirs(**extractor(audio[index, :length].numpy(), sampling_rate=16_000, return_tensors="pt")).logits[0]
        assert frames[index] == ours.model.frames(length) >= len(alone) - (kind == "parakeet")
        assert_close(together[index, : frames[index]], alone.log_softmax(-1)[: frames[index]], atol=2e-3, rtol=1e-3)
    assert len(ours.transcribe([audio[0, :1].numpy()], 16_000)) == 1


def test_code_that_a_model_folder_names_is_not_run(tmp_path):
    save_pretrained(tmp_path, "wav2vec2")
    (tmp_path / "evil.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for name in "config", "tokenizer_config", "preprocessor_config":
        stated = json.loads((tmp_path / f"{name}.json").read_text())
        classes = dict.fromkeys(["AutoConfig", "AutoModelForCTC", "AutoFeatureExtractor"], "evil.Evil")
        (tmp_path / f"{name}.json").write_text(json.dumps(stated | {"auto_map": classes}))
    voxtrain.load(tmp_path)

    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "model.safetensors").unlink()
    torch.save({"weight": Payload()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(voxtrain.UserError):
        voxtrain.load(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_model_that_cannot_transcribe_says_why(tmp_path):
    save_pretrained(tmp_path, "untaught")
    with pytest.raises(voxtrain.UserError, match="never trained on text"):
        voxtrain.load(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    with pytest.raises(voxtrain.UserError, match="'whisper' model"):
        voxtrain.load(tmp_path)


def test_more_padding_changes_nothing_in_a_fastconformer_even_in_training():
    model, audio = CtcModel(CtcConfig(FeatureConfig(), CONFORMERS["fastconformer_small"], 29)).train(), padded_noise()
    (tight, frames), (loose, _) = model(audio, LENGTHS), model(F.pad(audio, (0, 16_000)), LENGTHS)
    assert frames.tolist() == [model.frames(length) for length in LENGTHS.tolist()]
    for index, count in enumerate(frames):
        assert_close(tight[index, :count], loose[index, :count], atol=1e-3, rtol=1e-3)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = drop(torch.ones(333, 1001), 0.2)
    assert (dropped == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.005)
