"""Load the noise and impulse responses that training mixes in."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from accelerate import Accelerator

from voxtrain.data.audio import Clip, Decoder
from voxtrain.data.corpus import Lane
from voxtrain.data.errors import UserError
from voxtrain.data.sources import open_corpus
from voxtrain.data.stream import Stream
from voxtrain.data.tally import Tally
from voxtrain.models.noise import Surroundings, synthetic_room
from voxtrain.processes import say
from voxtrain.speaker.training import EmbedderSettings

NOISE_SECONDS = 15  # of each file, so that a sample spans many
RESPONSE_SECONDS = 1  # kept after the direct sound


def _sample(names: Sequence[str], settings: EmbedderSettings, rank: int, crop: bool) -> Iterator[np.ndarray]:
    """Random files up to `--noise.minutes` in all, and other ones for each process."""

    def prepare(clip: Clip, rng: np.random.Generator) -> Clip:
        frames = min(clip.frames, NOISE_SECONDS * clip.file_rate)
        return replace(clip, frames=frames, first=clip.first + crop * int(rng.integers(clip.frames - frames + 1)))

    corpora, seconds = [open_corpus(name) for name in names], 0.0
    stream = Stream(corpora, settings.features.sample_rate, prepare, lambda clips, _: [[clip] for clip in clips])
    stream.seed, tally = settings.seed + rank, Tally(corpora, settings.max_unusable_share)
    for batch, _, examined in stream.deliveries(Lane(), stream.start, Decoder(), once=True):
        tally.add(batch.skipped, examined)
        if batch.clips and batch.audio.any():
            yield batch.audio[0, : batch.clips[0].samples].numpy()
            seconds += max(batch.seconds, RESPONSE_SECONDS)
        if seconds >= 60 * settings.noise.minutes:
            break
    if tally.skips:
        say(tally.summary())
    if not seconds:
        raise UserError(f"Every file of {', '.join(names)} is silent.")


def load_surroundings(accelerator: Accelerator, settings: EmbedderSettings) -> Surroundings:
    rank, rate, noise, responses = accelerator.process_index, settings.features.sample_rate, None, None
    if settings.noise_data:
        pieces = [
            piece / np.sqrt(np.mean(piece**2) + 1e-12)
            for piece in _sample(settings.noise_data, settings, rank, crop=True)
        ]
        noise = torch.from_numpy(np.concatenate(pieces)).to(accelerator.device)
        say(f"Noise:      {len(pieces):,} files, {len(noise) / rate / 60:.1f} minutes")
    generator = torch.Generator().manual_seed((settings.seed + rank) % 2**32)
    tails = [synthetic_room(rate, generator) for _ in range(settings.noise.synthetic_rooms)]
    for response in _sample(settings.rir_data, settings, rank, crop=False) if settings.rir_data else []:
        start = max(0, int(np.abs(response).argmax()) - rate // 1000)  # a delay would push speech out of its crop
        tails.append(torch.from_numpy(response[start : start + RESPONSE_SECONDS * rate].copy()))
    if tails:
        responses = torch.nn.utils.rnn.pad_sequence(tails, batch_first=True).to(accelerator.device)
        say(f"Rooms:      {len(tails):,} impulse responses, {settings.noise.synthetic_rooms:,} of them synthetic")
    return Surroundings(settings.noise, noise, responses)
