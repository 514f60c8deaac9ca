"""The demo corpus: synthetic speech, made once by espeak-ng and cached as two NeMo manifests."""

import ctypes
import json
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
import platformdirs
import soundfile
import soxr

SAMPLE_RATE = 16_000
CLIPS_PER_VOICE = 20
HELD_OUT_EVERY = 6  # voices
DIGITS = "zero one two three four five six seven eight nine"
# A sentence takes one choice from each slot of one pattern.
PATTERNS = [
    ["turn switch", "on off", "the", "kitchen garden bedroom office", "light fan radio heater"],
    ["open close lock", "the my your", "front back red green", "door window gate box"],
    ["call dial", DIGITS, DIGITS, DIGITS],
    ["move walk jump drive", "left right north south", DIGITS, "steps miles times"],
    ["play stop find", "some the my", "quiet happy new old", "music jazz songs movies"],
    ["wake remind", "me us them", "at before after", DIGITS, "today tomorrow please"],
]


class Espeak:
    """The few calls of espeak-ng's C library that turn text into samples."""

    def __init__(self) -> None:
        import espeakng_loader

        self.data = Path(espeakng_loader.get_data_path())
        self.library = ctypes.CDLL(espeakng_loader.get_library_path())
        synchronous = 2
        self.rate = self.library.espeak_Initialize(synchronous, 0, bytes(self.data), 0)
        self.chunks: list[bytes] = []
        self.callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(self._collect)
        self.library.espeak_SetSynthCallback(self.callback)

    def _collect(self, samples: int | None, count: int, events: int | None) -> int:
        if samples:
            self.chunks.append(ctypes.string_at(samples, 2 * count))
        return 0

    def voices(self) -> list[str]:
        return sorted(path.name for path in (self.data / "voices" / "!v").iterdir() if path.name.isalnum())

    def say(self, text: str, voice: str, words_per_minute: int, pitch: int) -> np.ndarray:
        """Float32 at `SAMPLE_RATE`. `pitch` runs from 0 to 100."""
        self.library.espeak_SetVoiceByName(f"en-us+{voice}".encode())
        self.library.espeak_SetParameter(1, words_per_minute, 0)
        self.library.espeak_SetParameter(3, pitch, 0)
        self.chunks.clear()
        encoded, utf8 = text.encode(), 1
        self.library.espeak_Synth(encoded, ctypes.c_size_t(len(encoded) + 1), 0, 1, 0, utf8, None, None)
        samples = np.frombuffer(b"".join(self.chunks), np.int16) / np.float32(32768)
        return soxr.resample(samples, self.rate, SAMPLE_RATE)


def _synthesize(folder: Path) -> None:
    espeak, rng = Espeak(), random.Random(0)
    manifests = {"train": "", "dev": ""}
    for number, voice in enumerate(name for name in espeak.voices() if name != "fast"):  # that one is a blur
        (folder / voice).mkdir()
        for clip in range(CLIPS_PER_VOICE):
            text = " ".join(rng.choice(slot.split()) for slot in rng.choice(PATTERNS))
            samples = np.pad(espeak.say(text, voice, rng.randint(145, 185), rng.randint(42, 58)), SAMPLE_RATE // 10)
            name = f"{voice}/{clip:02}.flac"
            soundfile.write(folder / name, 0.8 * samples, SAMPLE_RATE)
            row = {"audio_filepath": name, "duration": len(samples) / SAMPLE_RATE, "text": text, "speaker": voice}
            manifests["train" if number % HELD_OUT_EVERY else "dev"] += json.dumps(row) + "\n"
    for split, rows in manifests.items():
        (folder / f"{split}.jsonl").write_text(rows, encoding="utf-8")


def demo_corpus() -> Path:
    """The folder of `train.jsonl` and `dev.jsonl`, which share no voice. It has its name only once it is whole."""
    folder = platformdirs.user_cache_path("voxtrain", ensure_exists=True) / "demo-1"
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=folder.parent))
        try:
            _synthesize(partial)
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another process was quicker
                raise
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder
