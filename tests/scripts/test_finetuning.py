import json
import sys

import pytest
import soundfile
import torch
import transformers
from safetensors.torch import load_file

import voxtrain
from tests.helpers import in_process, read_jsonl, run, write_jsonl
from tests.pretrained import save_pretrained
from voxtrain.asr.settings import AsrSettings
from voxtrain.publishing import MODEL_FILES
from voxtrain.script import parse_settings


@pytest.mark.parametrize("kind", ["wav2vec2", "hubert", "wavlm", "parakeet", "untaught"])
def test_a_fine_tuned_model_has_the_new_letters_and_opens_in_the_pipeline(speech, tmp_path, kind):
    save_pretrained(start := tmp_path / "start", kind)
    rows = [row | {"text": row["text"] + " Ñ"} for row in read_jsonl(speech / "train.jsonl")[:12]]
    data = ["--train_data", write_jsonl(tmp_path / "m.jsonl", rows), "--output_dir", tmp_path / "run"]
    in_process("train_asr", "--init_from", start, "--freeze_layers", 1, "--max_steps", 2, "--batch_seconds", 6, *data)

    ours = voxtrain.load(tuned := tmp_path / "run/model")
    assert "ñ" in ours.vocabulary.spellings
    assert "".join(ours.vocabulary.spellings[n] for n in ours.vocabulary.encode("the kñ")).strip() == "the kñ"
    before, after = (
        {k.removeprefix("wav2vec2."): v for k, v in load_file(f / "model.safetensors").items()} for f in (start, tuned)
    )
    changed = {name for name in before.keys() & after.keys() if not torch.equal(before[name], after[name])}
    assert any("layers.1." in name for name in changed)
    assert not any(part in name for name in changed for part in ("encoder.layers.0.", "feature_", "subsampling"))

    assert {path.name for path in tuned.iterdir()} <= MODEL_FILES, "the Hub would not get all of it"
    pipeline = transformers.pipeline("automatic-speech-recognition", str(tuned))
    samples = soundfile.read(rows[0]["audio_filepath"], dtype="float32")[0]
    (heard,), theirs = ours.transcribe([samples], 16_000), pipeline(samples)["text"]
    assert heard and heard == " ".join(theirs.replace("<unk>", "").split())


def test_known_letters_keep_their_weights_in_the_case_of_the_transcripts(speech, tmp_path):
    save_pretrained(start := tmp_path / "start", "wav2vec2")
    flags = [
        "--learning_rate",
        0,
        "--max_steps",
        1,
        "--train_data",
        speech / "dev.jsonl",
        "--output_dir",
        tmp_path / "run",
    ]
    in_process("train_asr", "--init_from", start, *flags)
    clips = [row["audio_filepath"] for row in read_jsonl(speech / "dev.jsonl")[:3]]
    assert voxtrain.load(tmp_path / "run").transcribe(clips) == [
        text.lower() for text in voxtrain.load(start).transcribe(clips)
    ]


def test_a_pretrained_model_gets_a_gentle_rate_unless_told_otherwise(tmp_path):
    save_pretrained(tmp_path, "wav2vec2")
    settings = parse_settings(AsrSettings, ["--init_from", str(tmp_path), "--batch_seconds", "7"])
    assert (settings.optim, settings.learning_rate, settings.batch_seconds) == ("adamw", 1e-4, 7)


@pytest.mark.parametrize("fresh", [False, True])
def test_our_own_model_goes_on_with_its_features_and_normalizer(speech, tmp_path, fresh):
    first = ["--model", "fastconformer_small", "--normalizer", "none", "--features.mels", 40, "--max_steps", 1]
    in_process("train_asr", *first, "--train_data", speech / "dev.jsonl", "--output_dir", tmp_path / "a")
    rows = [row | {"text": "Ωμέγα"} for row in read_jsonl(speech / "dev.jsonl")]
    flags = ["--train_data", write_jsonl(tmp_path / "m.jsonl", rows), "--new_vocabulary", fresh, "--max_steps", 1]
    in_process("train_asr", "--init_from", tmp_path / "a", *flags, "--output_dir", tmp_path / "b")
    old, new = voxtrain.load(tmp_path / "a"), voxtrain.load(tmp_path / "b")
    assert (new.normalizer, new.model.config.features.mels) == ("none", 40) and "Ω" in new.vocabulary.tokens
    assert (new.vocabulary.tokens[: len(old.vocabulary.tokens)] == old.vocabulary.tokens) != fresh


@pytest.mark.slow
def test_a_pretrained_model_trains_in_two_processes_with_every_loss(speech, tmp_path):
    from tests.helpers import launch

    save_pretrained(tmp_path / "start", "wav2vec2")
    flags = ["--init_from", tmp_path / "start", "--train_data", speech / "train.jsonl", "--max_steps", 3]
    flags += ["--unlabeled_data", speech / "dev.jsonl", "--loss.consistency", 0.2, "--report_to", "none"]
    launch("train_asr.py", *flags, "--output_dir", tmp_path / "run", processes=2)
    done = run([sys.executable, "-m", "voxtrain", "evaluate", tmp_path / "run", speech / "dev.jsonl", "--json"])
    assert json.loads(done.stdout)["utterances"] == 23
