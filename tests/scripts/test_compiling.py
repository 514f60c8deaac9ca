import numpy as np
import pytest
import soundfile
import torch
from torch._dynamo.utils import counters

from tests.helpers import assert_same_weights, in_process, launch, launch_command, read_jsonl, run, write_jsonl
from tests.pretrained import save_pretrained
from voxtrain import UserError, compilation
from voxtrain.asr.settings import AsrSettings
from voxtrain.script import parse_settings
from voxtrain.settings import as_recipe

slow = pytest.mark.slow
ASR = ["train_asr", "--batch_seconds", 9]
SPEAKER = ["train_speaker", "--channels", 8, "--per_device_train_batch_size", 4, "--crop_seconds", 0.4]
GE2E = ["train_ge2e", "--channels", 8, "--speakers_per_batch", 2, "--min_crop_seconds", 0.2, "--max_crop_seconds", 0.7]
TTS = ["train_tts", "--batch_seconds", 9, "--network.width", 16, "--network.postnet_width", 16]
TTS += ["--network.encoder_layers", 1, "--network.decoder_layers", 1]


@pytest.fixture
def traced(monkeypatch):
    """Traces forward and backward as inductor would get them, and makes an error of any batch that does not fit."""
    torch._dynamo.reset()
    counters.clear()
    torch._dynamo.graph_break_reasons.clear()
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", "aot_eager")
    monkeypatch.setattr(compilation, "MISFITS", "fail_on_recompile")


def train(flags, speech, output, steps, *more):
    data = ["--train_data", speech / "train.jsonl", "--logging_steps", 1]
    in_process(*flags, *data, "--max_steps", steps, "--output_dir", output, *more)
    return [row["train/loss"] for row in read_jsonl(output / "metrics.jsonl")]


@pytest.mark.parametrize(
    "flags",
    [
        [*ASR, "--model", "small_2d", "--dropout", 0.1, "--loss.consistency", 0.2, "--masks.warp", 1],
        pytest.param([*ASR, "--model", "5x5", "--optim", "adamw"], marks=slow),
        pytest.param([*ASR, "--model", "fastconformer_small"], marks=slow),
        SPEAKER,
        pytest.param([*SPEAKER, "--encoder", "ecapa512", "--loss.top_k", 2, "--loss.sub_centres", 2], marks=slow),
        pytest.param([*SPEAKER, "--encoder", "resnet34"], marks=slow),
        [*GE2E, "--encoder", "xvector"],
        pytest.param(GE2E, marks=slow),
        pytest.param(TTS, marks=slow),
        [*TTS, "--network.blocks", "transformer", "--estimator", "reinforce"],
    ],
    ids=lambda flags: "-".join(word for word in flags if isinstance(word, str) and word[0] != "-"),
)
def test_one_graph_serves_every_batch_and_gives_the_plain_losses(flags, traced, speech, tmp_path):
    compiled = train(flags, speech, tmp_path / "compiled", 12, "--mixed_precision", "no")
    assert counters["stats"]["unique_graphs"] == 1 and not counters["graph_break"]
    plain = train(flags, speech, tmp_path / "plain", 12, "--mixed_precision", "no", "--torch_compile", "false")
    norms = [read_jsonl(tmp_path / run / "metrics.jsonl")[0]["train/grad_norm"] for run in ("compiled", "plain")]
    assert compiled[0] == pytest.approx(plain[0], rel=1e-3) and norms[0] == pytest.approx(norms[1], rel=0.01)
    assert compiled[1] == pytest.approx(plain[1], rel=0.05)  # a step on four clips magnifies rounding


@slow
@pytest.mark.parametrize("kind", ["wav2vec2", "parakeet"])
def test_a_pretrained_network_is_one_graph(kind, traced, speech, tmp_path):
    save_pretrained(tmp_path / "start", kind)
    train([*ASR, "--init_from", tmp_path / "start"], speech, tmp_path / "run", 12)
    assert counters["stats"]["unique_graphs"] == 1 and not counters["graph_break"]


@slow
def test_the_raw_encoder_is_one_graph_up_to_its_gru(traced, speech, tmp_path):
    train([*GE2E, "--encoder", "raw_gru"], speech, tmp_path, 12)
    breaks = [reason.user_stack[-1].line for reason in torch._dynamo.graph_break_reasons if reason.graph_break]
    assert "_final_states" in breaks[0]


@slow
def test_inductor_fits_every_length_resumes_to_the_same_bits_and_can_be_turned_off(monkeypatch, speech, tmp_path):
    monkeypatch.setattr(compilation, "MISFITS", "fail_on_recompile")
    flags, losses = (
        [
            *GE2E,
            "--encoder",
            "xvector",
            "--save_steps",
            4,
            "--masks.bands",
            0,
            "--masks.spans",
            0,
            "--mixed_precision",
            "no",
        ],
        {},
    )
    resume = ["--resume_from_checkpoint", tmp_path / "calm" / "checkpoint-4"]
    for name, more in ("calm", ["true"]), ("resumed", ["true", *resume]), ("plain", ["false", *resume]):
        torch._dynamo.reset()
        counters.clear()
        losses[name] = train(flags, speech, tmp_path / name, 12, "--torch_compile", *more)
        assert counters["aot_autograd"]["ok"] == (name != "plain")
    assert_same_weights(tmp_path / "calm" / "checkpoint-12", tmp_path / "resumed" / "checkpoint-12")
    assert losses["plain"][0] == pytest.approx(losses["calm"][4], rel=1e-3)


@pytest.mark.parametrize(
    ("launcher", "flag", "backend"),
    [
        ("no", None, None),
        ("no", "gpu", None),
        ("no", True, "inductor"),
        ("eager", None, "eager"),
        ("eager", False, None),
    ],
)
def test_the_launcher_or_the_recipe_turns_compiling_on(launcher, flag, backend, monkeypatch, tmp_path):
    monkeypatch.setenv("ACCELERATE_DYNAMO_BACKEND", launcher)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    (tmp_path / "config.yaml").write_text(as_recipe(AsrSettings(torch_compile=flag)))
    settings = parse_settings(AsrSettings, ["--config", str(tmp_path / "config.yaml")])
    assert compilation.compiler_options(settings).get("backend") == backend


def test_a_corpus_that_does_not_decode_is_reported_and_not_compiled_for(traced, tmp_path):
    for number in range(4):
        soundfile.write(tmp_path / f"{number}.wav", np.full(16_000, np.nan), 16_000, "FLOAT")
    write_jsonl(tmp_path / "train.jsonl", [{"audio_filepath": f"{number}.wav", "text": "a"} for number in range(4)])
    with pytest.raises(UserError, match="NaN"):
        train([*ASR, "--word_pieces", 0], tmp_path, tmp_path / "run", 3)


def test_a_run_goes_on_uncompiled_where_there_is_no_compiler(speech, tmp_path):
    flags = [*SPEAKER[1:], "--encoder", "xvector", "--train_data", speech / "train.jsonl", "--max_steps", 3]
    flags += ["--report_to", "none", "--cpu_threads", 1]
    env = {"CXX": str(tmp_path / "absent"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    said = launch("train_speaker.py", *flags, "--torch_compile", "--output_dir", tmp_path / "tried", env=env).stdout
    assert "trains uncompiled" in said and "C++ compiler" in said
    in_process("train_speaker", *flags, "--output_dir", tmp_path / "plain")
    assert_same_weights(tmp_path / "tried" / "checkpoint-3", tmp_path / "plain" / "checkpoint-3")


@slow
def test_two_compiled_processes_follow_the_plain_losses(speech, tmp_path):
    flags = [*GE2E[1:], "--train_data", speech / "train.jsonl", "--max_steps", 4, "--logging_steps", 1]
    flags += ["--report_to", "none", "--mixed_precision", "no", "--gradient_accumulation_steps", 2]
    losses = []
    for name, launcher in ("plain", []), ("compiled", ["--dynamo_backend", "aot_eager", "--dynamo_use_fullgraph"]):
        command = launch_command("train_ge2e.py", *flags, "--output_dir", tmp_path / name, processes=2)
        assert ("Compiled in" in run([*command[:2], *launcher, *command[2:]]).stdout) == bool(launcher)
        losses.append([row["train/loss"] for row in read_jsonl(tmp_path / name / "metrics.jsonl")])
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
