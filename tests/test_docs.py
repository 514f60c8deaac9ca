"""The manual's commands parse, its links lead somewhere, and its ONNX examples run."""

import re
import shlex
import sys

import pytest
import soundfile
from accelerate.commands.launch import launch_command_parser

import voxtrain
from tests.helpers import ROOT, command, run
from tests.stored import recording, write_stored
from tests.test_settings import SCRIPTS
from voxtrain.cli import make_parser
from voxtrain.script import parse_settings

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands():
    texts = [block for page in PAGES for block in blocks(page, "bash")]
    texts += [re.search(r"\n\n(.*?)(\n\n|\"\"\")", path.read_text(), re.DOTALL)[1] for path in ROOT.glob("train_*.py")]
    return sorted({line.strip() for text in texts for line in text.replace("\\\\\n", " ").splitlines() if line.strip()})


@pytest.mark.parametrize("line", commands())
def test_every_command_parses(line, monkeypatch):
    program, *words = shlex.split(re.sub(r"^\w+=\S+ ", "", line), comments=True)
    if program == "voxtrain":
        assert make_parser().parse_args(words).command == words[0]
    elif program == "accelerate":
        launch = launch_command_parser().parse_args(words[1:])
        assert launch.config_file is None or (ROOT / launch.config_file).exists()
        kind = SCRIPTS[re.fullmatch(r"train_(\w+)(\.py)?", launch.training_script)[1]]
        monkeypatch.setattr(kind, "base_recipe", lambda _: None)  # it would download --init_from
        assert parse_settings(kind, launch.training_script_args).output_dir
    elif program == "make":
        assert f"\n{words[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "python":
        assert (ROOT / f"{words[1].replace('.', '/')}.py").exists()
    else:
        assert program in ("pip", "source")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_help_imports_nothing_heavy():
    code = "import sys, voxtrain.cli; voxtrain.cli.make_parser(); print({'torch', 'numpy'} & set(sys.modules))"
    assert run([sys.executable, "-c", code]).stdout == "set()\n"


@pytest.mark.slow
def test_the_onnx_examples_run_without_torch(tmp_path):
    soundfile.write(clip := tmp_path / "clip.wav", recording(), 16_000, "FLOAT")
    for task, stored in ("asr", "asr"), ("speaker", "speaker-xvector"), ("tts", "tts"):
        command(
            "export",
            write_stored(tmp_path / task, stored),
            "--output",
            tmp_path / f"{task}.onnx",
            *["--check", clip] * (task != "tts"),
        )
    examples = [block for block in blocks(ROOT / "docs/inference.md", "python") if "onnxruntime" in block]
    code = [f"import os, sys; os.chdir({str(tmp_path)!r}); sys.modules['torch'] = None", *examples]
    heard, shapes = run(
        [sys.executable, "-c", "\n".join([*code, "print(len(embedding), mels.shape[1])"])]
    ).stdout.splitlines()
    assert [" ".join(heard.split())] == voxtrain.load(tmp_path / "asr").transcribe([clip]) and shapes == "6 80"
