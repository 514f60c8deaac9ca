import json

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

import voxtrain
from tests.helpers import (
    assert_same_weights,
    cli,
    kill_at_step,
    launch,
    launch_command,
    read_jsonl,
    wandb_history,
    write_jsonl,
)

TINY = ["--network.width", 32, "--network.encoder_layers", 1, "--network.decoder_layers", 1, "--batch_seconds", 8]
PITCHES = {"low": 300, "mid": 900, "high": 2500}


def vocoder(folder, **options):
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    SpeechT5HifiGan(SpeechT5HifiGanConfig(upsample_initial_channel=16, **options)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def melodies(tmp_path_factory):
    """A corpus whose true alignment is known: each token is a tone of a random length."""
    folder, rng, rows = tmp_path_factory.mktemp("melodies"), np.random.default_rng(0), []
    for number in range(70):
        tokens = np.array(list(PITCHES))[rng.integers(1, 3, 6).cumsum() % 3]
        lengths = rng.integers(1000, 7000, 6)
        pitch = np.repeat([PITCHES[token] for token in tokens], lengths)
        wave = 0.3 * np.sin(2 * np.pi * pitch.cumsum() / 16_000) + 1e-3 * rng.standard_normal(len(pitch))
        soundfile.write(folder / f"{number}.wav", wave, 16_000)
        rows.append(
            {
                "audio_filepath": str(folder / f"{number}.wav"),
                "text": " ".join(tokens),
                "durations": list(lengths / 16_000),
            }
        )
    data = [
        "--train_data",
        write_jsonl(folder / "train.jsonl", rows[:60]),
        "--eval_data",
        write_jsonl(folder / "dev.jsonl", rows[60:]),
    ]
    launch("train_tts.py", *TINY, *data, "--text.units", "tokens", "--max_steps", 200, "--output_dir", folder / "run")
    return folder


def test_the_learned_alignment_is_the_true_one(melodies, tmp_path):
    logged = read_jsonl(melodies / "run/metrics.jsonl")[-1]
    assert logged["eval/dev/alignment_accuracy"] > 0.95 and logged["eval/dev/even_split_accuracy"] < 0.5
    row, grid = read_jsonl(melodies / "dev.jsonl")[0], tmp_path / "a.TextGrid"
    spans = json.loads(
        cli("align", melodies / "run/model", row["audio_filepath"], row["text"], "--json", "--output", grid).stdout
    )
    assert [span["token"] for span in spans] == row["text"].split()
    assert [span["end"] for span in spans] == pytest.approx(np.cumsum(row["durations"]), abs=0.05)
    assert (
        grid.read_text().count("intervals [") == 6
        and f'xmax = {spans[0]["end"]}\ntext = "{spans[0]["token"]}"' in grid.read_text()
    )


def test_it_speaks_the_tokens_at_the_asked_speed_and_rhythm(melodies):
    voice = voxtrain.load(melodies / "run/model")
    audio = voice.speak("low high mid")
    assert audio.dtype == np.float32
    middles = [part[len(part) // 3 : -len(part) // 3] for part in np.array_split(audio, 3)]
    assert [np.abs(np.fft.rfft(part, 16_000)).argmax() for part in middles] == pytest.approx([300, 2500, 900], rel=0.1)
    assert len(voice.speak("low high mid", speed=2)) == pytest.approx(len(audio) / 2, abs=256)
    assert np.array_equal(audio, voice.speak("low high mid", seed=5))
    first, again, other = (voice.speak("low high mid", temperature=1, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and len(first) != len(other)
    with pytest.warns(UserWarning, match="'shrill'"):
        voice.speak("low shrill")
    with pytest.raises(voxtrain.UserError, match="no speaker 'x'"):
        voice.speak("low", speaker="x")


def test_terms_pictures_and_sounds_are_logged(melodies):
    history, files = wandb_history(melodies / "run")
    terms = [f"train/{name}" for name in ("mel", "mel_postnet", "alignment", "kl", "duration", "length", "beta")]
    assert history[-1].keys() >= {*terms, "eval/dev/mcd", "model/spectrograms.path", "model/alignment.path"}
    table = json.loads((files / history[-1]["eval/dev/samples.path"]).read_text())
    assert table["columns"] == ["id", "text", "reconstructed", "synthesized"]
    assert soundfile.info(melodies / "run/plots/dev_00_synthesized.wav").duration > 0.5
    measured = json.loads(cli("evaluate", melodies / "run/model", melodies / "dev.jsonl", "--json").stdout)
    assert measured["mcd"] == pytest.approx(history[-1]["eval/dev/mcd"], rel=1e-3)


def test_a_vocoder_is_used_if_it_fits_and_no_file_is_overwritten(melodies, tmp_path):
    command = "speak", melodies / "run/model", "low mid", "--output", tmp_path / "a.wav"
    cli(*command, "--vocoder", vocoder(tmp_path / "fits"))
    neural, voice = soundfile.read(tmp_path / "a.wav")[0], voxtrain.load(melodies / "run/model")
    assert len(neural) == len(plain := voice.speak("low mid")) and not np.allclose(neural, plain, atol=0.01)
    assert "--overwrite" in cli(*command, ok=False).stderr
    with pytest.raises(voxtrain.UserError, match=r"sample_rate 22050, not 16000; --features\.hop 512, not 256"):
        voice.use_vocoder(vocoder(tmp_path / "other", sampling_rate=22_050, upsample_rates=[8, 4, 4, 4]))


def test_fine_tuning_adds_speakers_and_symbols_and_keeps_the_rest(melodies, tmp_path):
    rows = [row | {"text": row["text"] + " hum", "speaker": "ann"} for row in read_jsonl(melodies / "train.jsonl")]
    flags = ["--init_from", melodies / "run/model", "--train_data", write_jsonl(tmp_path / "m.jsonl", rows)]
    launch(
        "train_tts.py",
        *flags,
        "--learning_rate",
        0,
        "--max_steps",
        1,
        "--report_to",
        "none",
        "--output_dir",
        tmp_path / "run",
    )
    old, new = (load_file(run / "run/model/model.safetensors") for run in (melodies, tmp_path))
    assert all(
        torch.equal(new[name][: len(old[name])], old[name])
        for name in ("symbols.weight", "speakers.weight", "mel_mean")
    )
    voice = voxtrain.load(tmp_path / "run/model")
    assert (voice.speakers, voice.default_speaker, voice.alphabet.symbols[-1]) == ([melodies.name, "ann"], "ann", "hum")


def test_two_processes_resume_with_beta_and_the_baseline_intact(speech, tmp_path):
    flags = [*TINY, "--train_data", speech / "train.jsonl", "--estimator", "reinforce", "--kl_warmup", 1]
    flags += ["--max_steps", 60, "--save_steps", 11, "--logging_steps", 1, "--report_to", "none"]
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    launch("tests/scripts/spy.py", "train_tts.py", *flags, "--output_dir", calm, processes=2)
    assert_same_weights(calm / "weights-0.safetensors", calm / "weights-1.safetensors")
    kill_at_step(launch_command("train_tts.py", *flags, "--output_dir", killed, processes=2), killed, 25)
    assert not (killed / "checkpoint-60").exists()
    launch("train_tts.py", *flags, "--output_dir", killed, processes=2)
    assert_same_weights(calm / "model", killed / "model")
    assert load_file(killed / "model/model.safetensors")["baseline"].all()
    assert [row["train/beta"] for row in read_jsonl(killed / "metrics.jsonl")] == pytest.approx(np.arange(1, 61) / 60)


@pytest.mark.slow
def test_the_demo_voice_is_understood_by_the_demo_recogniser(tmp_path):
    launch("train_asr.py", "--output_dir", tmp_path / "asr")
    said = launch(
        "train_tts.py", "--recognizer", tmp_path / "asr/model", "--eval_steps", 9999, "--output_dir", tmp_path / "tts"
    ).stdout
    assert "synthetic" in said
    assert read_jsonl(tmp_path / "tts/metrics.jsonl")[-1]["eval/dev/wer"] < 0.4  # a minute of training; babble gives 1
