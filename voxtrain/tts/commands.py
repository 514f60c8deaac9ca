"""`voxtrain speak`, `align` and `evaluate` for a voice."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import soundfile
import torch
from tqdm import tqdm

from voxtrain.data.errors import UserError
from voxtrain.data.rows import Skip
from voxtrain.inference import one_pass
from voxtrain.terminal import named_corpus, new_file, print_metrics
from voxtrain.tts.voice import Span, Voice


def _text(arguments: Namespace) -> str:
    if arguments.text != "-":
        return arguments.text
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError("The text on standard input is not UTF-8. Save it as UTF-8.") from None


def speak(model: Voice, arguments: Namespace) -> None:
    if (suffix := Path(arguments.output).suffix.lower()) not in (".wav", ".flac", ".ogg", ".mp3"):
        raise UserError(f"--output must end in .wav, .flac, .ogg or .mp3, not '{suffix}'.")
    if arguments.vocoder:
        model.use_vocoder(arguments.vocoder)
    options = arguments.speaker, arguments.speed, arguments.seed, arguments.temperature
    with (
        new_file(arguments.output, arguments.overwrite) as path,
        soundfile.SoundFile(path, "w", model.sample_rate, 1) as file,
    ):
        for samples in tqdm(
            model.sentences(_text(arguments), *options), unit=" sentences", disable=None, leave=False, delay=1
        ):
            file.write(samples)
        seconds = file.frames / model.sample_rate
    result = {"path": arguments.output, "seconds": seconds, "sample_rate": model.sample_rate}
    print(json.dumps(result) if arguments.json else f"{arguments.output}\t{seconds:.2f} s")


def text_grid(spans: Sequence[Span]) -> str:
    """Praat's long text format, with one tier."""
    extent = f"xmin = 0\nxmax = {spans[-1].end}\n"
    grid = f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n{extent}tiers? <exists>\nsize = 1\nitem []:\n'
    grid += f'item [1]:\nclass = "IntervalTier"\nname = "tokens"\n{extent}intervals: size = {len(spans)}\n'
    for number, (token, start, end) in enumerate(spans, 1):
        quoted = token.replace('"', '""')
        grid += f'intervals [{number}]:\nxmin = {start}\nxmax = {end}\ntext = "{quoted}"\n'
    return grid


def align(model: Voice, arguments: Namespace) -> None:
    spans = model.align(arguments.audio, _text(arguments), arguments.speaker)
    as_json = json.dumps([span._asdict() for span in spans], ensure_ascii=False)
    if arguments.output:
        if (suffix := Path(arguments.output).suffix.lower()) not in (".json", ".textgrid"):
            raise UserError(f"--output must end in .json or .TextGrid, not '{suffix}'.")
        with new_file(arguments.output, arguments.overwrite) as path:
            path.write_text(as_json if suffix == ".json" else text_grid(spans), encoding="utf-8")
    if arguments.json:
        print(as_json)
    elif not arguments.output:
        print("\n".join(f"{start:.3f}\t{end:.3f}\t{token}" for token, start, end in spans))


@torch.no_grad()
def evaluate(model: Voice, arguments: Namespace) -> None:
    from voxtrain.tts.scoring import Examiner

    if arguments.vocoder:
        model.use_vocoder(arguments.vocoder)
    examiner, skipped = Examiner(model, arguments.recognizer), list[Skip]()
    stream = examiner.stream(
        named_corpus(arguments.data, arguments), arguments.speaker, partial(print, file=sys.stderr)
    )
    batches = one_pass(stream, arguments.max_unusable_share, skipped)
    results = [result for batch in batches for result in examiner.predict(batch.to(model.device))]
    print_metrics(examiner.metrics(results) | {"utterances": len(results)}, skipped, arguments.json)
