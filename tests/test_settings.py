import pytest
from accelerate.commands.config.config_args import load_config_from_file

from tests.helpers import ROOT
from train_asr import AsrSettings
from train_ge2e import Ge2eSettings
from train_speaker import SpeakerSettings
from train_tts import TtsSettings, starting_voice
from voxtrain.asr.start import starting_recognizer
from voxtrain.corpora import Corpora
from voxtrain.data.errors import UserError
from voxtrain.data.sources import open_corpus
from voxtrain.optimization import make_optimizer
from voxtrain.script import parse_settings
from voxtrain.settings import as_recipe, flatten
from voxtrain.speaker.training import starting_model
from voxtrain.tts.start import SpeakerNames

SCRIPTS = {
    "asr": AsrSettings,
    "quartznet": AsrSettings,
    "fastconformer": AsrSettings,
    "ge2e": Ge2eSettings,
    "tts": TtsSettings,
} | dict.fromkeys(["speaker", "ecapa"], SpeakerSettings)


def parse(*words):
    return parse_settings(AsrSettings, [str(word) for word in words])


def test_flags_beat_the_recipe_wherever_they_stand():
    flags, recipe = ["--max_steps", 7, "--masks.bands", 9, "--speeds", 1], ["--config", "asr_small"]
    settings = parse(*flags, *recipe)
    assert settings == parse(*recipe, *flags)
    assert (settings.max_steps, settings.masks.bands, settings.speeds) == (7, 9, [1])
    assert settings.masks.spans == parse(*recipe).masks.spans != parse().masks.spans


def test_a_flag_for_epochs_beats_a_recipe_in_steps():
    assert parse("--config", "asr_small", "--num_train_epochs", 2).max_steps is None


def test_awkward_names_survive_the_flags_and_the_saved_config(tmp_path):
    settings = parse("--train_data", "007", "a: b", "[x]", "--output_dir", "1e3", "--run_name", "no", "--log_audio")
    assert (settings.train_data, settings.output_dir, settings.run_name) == (["007", "a: b", "[x]"], "1e3", "no")
    (tmp_path / "config.yaml").write_text(as_recipe(settings))
    assert parse("--config", tmp_path / "config.yaml") == settings


def test_a_recipe_may_be_written_as_people_write_yaml(tmp_path):
    (tmp_path / "r.yaml").write_text("train_data: a.jsonl\nlearning_rate: 1e-3\nmixed_precision: no\n")
    settings = parse("--config", tmp_path / "r.yaml")
    assert (settings.train_data, settings.learning_rate, settings.mixed_precision) == (["a.jsonl"], 0.001, "no")


@pytest.mark.parametrize(
    "words",
    ["--learning_rat 1", "--max_steps 0", "--learning_rate -1", "--model 7x5", "--speeds 9", "--config nothing"],
)
def test_a_mistake_names_its_flag(words):
    with pytest.raises(UserError, match=words.split()[0][2:]):
        parse(*words.split())


def test_a_mistyped_key_in_a_recipe_is_an_error(tmp_path):
    (tmp_path / "r.yaml").write_text("masks: {bends: 1}\n")
    with pytest.raises(UserError, match="bends"):
        parse("--config", tmp_path / "r.yaml")


@pytest.mark.parametrize("kind", dict.fromkeys(SCRIPTS.values()))
def test_help_explains_every_flag(kind, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    with pytest.raises(SystemExit):
        parse_settings(kind, ["--help"])
    entries = {entry.split()[0].rstrip(","): entry for entry in capsys.readouterr().out.split("\n  --")}
    for name in flatten(kind()):
        assert ". (" in entries[name], name


@pytest.mark.parametrize("recipe", sorted(path.name for path in (ROOT / "recipes").glob("*.yaml")))
def test_every_recipe_builds_its_model_and_names_no_data(recipe, speech):
    (kind,) = [kind for prefix, kind in SCRIPTS.items() if recipe.startswith(prefix)]
    settings = parse_settings(kind, ["--config", recipe])
    assert settings.train_data == []
    corpora = Corpora([open_corpus(str(speech / "dev.jsonl"))], {})
    if kind is AsrSettings:
        model = starting_recognizer(settings, corpora.train).model
    elif kind is TtsSettings:
        model = starting_voice(settings, corpora, SpeakerNames(corpora.train, False)).model
    else:
        model = starting_model(settings, corpora).model
    assert sum(len(group["params"]) for group in make_optimizer(model, settings).param_groups) == len(
        [*model.parameters()]
    )


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "accelerate_configs").glob("*.yaml")))
def test_accelerate_reads_every_launch_config(name):
    assert load_config_from_file(str(ROOT / "accelerate_configs" / name)).num_processes >= 1
