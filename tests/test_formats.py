"""What users stored in format version 1 opens, and gives what it gave."""

import json

import numpy as np
import pytest
import soundfile

import voxtrain
from tests.stored import STORED, recording, write_stored

ENTRIES = json.loads(STORED.read_text(encoding="utf-8"))


def outputs(folder):
    model = voxtrain.load(folder)
    soundfile.write(clip := folder / "clip.wav", recording(), 16_000, "FLOAT")
    if model.task == "asr":
        return model.transcribe([clip])
    if model.task == "speaker":
        return model.embed([clip])[0].tolist()
    model.to_audio = lambda mels: mels.numpy()  # Griffin-Lim would magnify rounding
    return model.speak("the cat", "b", speed=0.5).mean(1).tolist() + [span.end for span in model.align(clip, "the cat")]


@pytest.mark.parametrize("name", ENTRIES)
def test_a_model_of_format_1_gives_what_it_gave(tmp_path, name):
    found, expected = outputs(write_stored(tmp_path / "model", name)), ENTRIES[name]["expected"]
    if isinstance(expected[0], str):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, atol=1e-3)
