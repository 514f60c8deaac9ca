"""SpeechT5's HiFi-GAN, through transformers."""

import math
from dataclasses import asdict
from typing import Any

from voxtrain.data.errors import UserError
from voxtrain.models.mels import MelConfig


def load_vocoder(name: str, features: MelConfig) -> Any:
    """A module from `[T, mels]` to samples. One made for other mels would give noise, so it is refused."""
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    try:
        stated, _ = SpeechT5HifiGanConfig.get_config_dict(name)
        if "hifigan" not in str(stated.get("model_type")):
            raise ValueError(f"its model_type is {stated.get('model_type')!r}")
        config = SpeechT5HifiGanConfig.from_dict(stated)
        # Its config does not state the window and the bands. SpeechT5's are assumed, unless it adds those keys.
        wanted = {key: stated.get(key, value) for key, value in asdict(MelConfig()).items()}
        wanted |= {
            "sample_rate": config.sampling_rate,
            "mels": config.model_in_dim,
            "hop": math.prod(config.upsample_rates),
        }
        if wrong := [
            f"--features.{key} {wanted[key]}, not {ours}"
            for key, ours in asdict(features).items()
            if ours != wanted[key]
        ]:
            raise UserError(f"The vocoder {name} does not fit the voice's mels. It needs {'; '.join(wrong)}.")
        vocoder, report = SpeechT5HifiGan.from_pretrained(name, output_loading_info=True, weights_only=True)
        if report["missing_keys"]:
            raise ValueError("some of its weights are missing")
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"--vocoder {name} did not open as a SpeechT5 HiFi-GAN: {error}") from None
    return vocoder.float().eval()
