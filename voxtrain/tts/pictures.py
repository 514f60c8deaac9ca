"""Pictures of one clip: its spectrograms and its alignment."""

import torch
from matplotlib.figure import Figure

from voxtrain.data.batching import Batch
from voxtrain.tts.targets import text_inputs
from voxtrain.tts.voice import Voice

MOST_LABELS = 70


@torch.no_grad()
def draw(voice: Voice, batch: Batch) -> dict[str, Figure]:
    """Of the batch's first clip."""
    model, batch = voice.model, batch.to(voice.device)
    mels, frames = model.standard_mels(batch.audio, batch.lengths)
    text = model.encode(*text_inputs(batch))
    posterior, prior, _ = model.posterior(text, mels, frames)
    (spoken, lengths), best = model.synthesize(text), posterior.best()
    count, step = int(frames[0]), model.config.features.hop / voice.sample_rate
    panels = {
        "recording": model.raw_mels(mels[0, :count]),
        "reconstructed along the posterior's best path": model.raw_mels(model.decode(text, best, frames)[1][0, :count]),
        "synthesised from the text alone": spoken[0, : lengths[0]],
    }
    spectrograms = Figure((9, 6.5), layout="constrained")
    scale = {"vmin": float(panels["recording"].min()), "vmax": float(panels["recording"].max())}
    for axes, (title, values) in zip(spectrograms.subplots(3, sharex=True), panels.items(), strict=True):
        extent = 0, len(values) * step, 0, values.shape[1]
        image = axes.imshow(values.T.cpu(), origin="lower", aspect="auto", extent=extent, cmap="magma", **scale)
        axes.set(title=title, ylabel="mel band", xlim=(0, step * max(count, int(lengths[0]))))
    axes.set_xlabel("seconds")
    spectrograms.colorbar(image, ax=spectrograms.axes, label="log10 magnitude")

    tokens, alignment = voice.alphabet.decode(batch.clips[0].tokens[1:]), Figure((10, 8), layout="constrained")
    paths = {"posterior, given the audio": posterior, "prior, given the text": prior}
    for axes, (title, distribution) in zip(alignment.subplots(1, 2, sharey=True), paths.items(), strict=True):
        area, chances = (0, count * step, -0.5, len(tokens) - 0.5), distribution.marginals[0, :count, : len(tokens)]
        image = axes.imshow(chances.T.cpu(), origin="lower", aspect="auto", extent=area, vmin=0, vmax=1, cmap="Blues")
        axes.set(title=title, xlabel="seconds")
        if len(tokens) <= MOST_LABELS:
            axes.set_yticks(range(len(tokens)), tokens, fontsize=7, parse_math=False)
    alignment.axes[0].set_ylabel("token")
    alignment.colorbar(image, ax=alignment.axes, label="chance that the path passes")
    return {"spectrograms": spectrograms, "alignment": alignment}
