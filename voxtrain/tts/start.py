"""The model that a run starts from: a new one, or a trained one with room for new symbols and speakers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from voxtrain.data.corpus import Corpus
from voxtrain.data.feed import Feed
from voxtrain.data.rows import Row
from voxtrain.data.stream import Stream
from voxtrain.models.bdp_vae import BdpVae
from voxtrain.processes import on_main, say
from voxtrain.tts.targets import text_inputs

FLAT_START_SECONDS = 1200
NAMELESS = {"train", "training", "metadata", "manifest", "data"}  # such a corpus goes by its parent folder


class SpeakerNames:
    """A row with no speaker is named after its corpus. An id in two corpora gets its corpus's name in front."""

    def __init__(self, corpora: Sequence[Corpus], shared_ids: bool) -> None:
        paths = [Path(corpus.name).absolute() for corpus in corpora]
        stems = [path.parent.name if path.stem.lower() in NAMELESS else path.stem for path in paths]
        labels = [stem if stems.count(stem) == 1 else f"{stem}{n}" for n, stem in enumerate(stems, 1)]
        homes = Counter(name for corpus in corpora for name in corpus.survey.speakers)
        self.names: dict[tuple[int, str | None], str] = {}
        self.rows = Counter[str]()
        for index, (label, corpus) in enumerate(zip(labels, corpora, strict=True)):
            for name, rows in corpus.survey.speakers.items():
                self.names[index, name] = name if shared_ids or homes[name] == 1 else f"{label}/{name}"
                self.rows[self.names[index, name]] += rows
            # Beside named speakers, a lone row without one is a slip. It gets the mean voice, not one of its own.
            if not corpus.survey.speakers:
                self.names[index, None] = labels[0] if shared_ids else label
                self.rows[self.names[index, None]] += corpus.survey.rows

    def of(self, row: Row) -> str | None:
        return self.names.get((row.corpus, row.speaker))


def grown(old: BdpVae, symbols: int, speakers: int) -> BdpVae:
    """`old` with longer tables. New symbols and speakers start at the mean of the known ones."""
    model, weights = BdpVae(replace(old.config, symbols=symbols, speakers=speakers)), old.state_dict()
    for name, rows in ("symbols.weight", symbols), ("means.weight", symbols), ("speakers.weight", speakers):
        table = weights[name]
        weights[name] = torch.cat([table, table.mean(0).expand(rows - len(table), -1)])
    model.load_state_dict(weights)
    say(f"Added {symbols - old.config.symbols} symbol(s) and {speakers - old.config.speakers} speaker(s).")
    return model


def start_from_data(model: BdpVae, stream: Stream) -> None:
    """Flat-start the model on the stream's first clips. One process does it, and all get its result."""

    def fit() -> dict[str, torch.Tensor]:
        clips, seconds = [], 0.0
        for batch, _, _ in Feed(stream).deliveries(once=True):
            if batch.clips:
                mels, frames = model.mels(batch.audio, batch.lengths)
                tokens, counts, _ = text_inputs(batch)
                clips += [(mels[at, : frames[at]], tokens[at, : counts[at]]) for at in range(len(mels))]
            if (seconds := seconds + batch.seconds) >= FLAT_START_SECONDS:
                break
        if clips:  # otherwise the loop will say why there are none
            model.flat_start(clips)
        return {"mel_mean": model.mel_mean, "mel_spread": model.mel_spread, "means.weight": model.means.weight.data}

    model.load_state_dict(on_main(fit), strict=False)
