"""`voxtrain transcribe` and `voxtrain evaluate` for a recogniser."""

import json
import os
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TextIO

import torch
from tqdm import tqdm

from voxtrain.asr import subtitles
from voxtrain.asr.recognizer import Recognizer
from voxtrain.data.errors import UserError, printable
from voxtrain.data.rows import Skip
from voxtrain.inference import one_pass
from voxtrain.terminal import Inputs, named_corpus, new_file, print_metrics

FORMATS = {".txt": "text", ".json": "json", ".srt": "srt", ".vtt": "vtt"}
SHOWN = 300  # characters of a transcript among the worst


def _choose_decoder(model: Recognizer, arguments: Namespace) -> None:
    if arguments.lm:
        model.use_language_model(arguments.lm, arguments.lm_weight, arguments.word_bonus, arguments.beam)


def transcribe(model: Recognizer, arguments: Namespace) -> None:
    _choose_decoder(model, arguments)
    inputs, output = Inputs(arguments.audio, arguments), arguments.output
    form = arguments.format or ("json" if arguments.json else FORMATS.get(Path(output or "").suffix.lower(), "text"))
    if form in ("srt", "vtt") and (not inputs.single or os.path.isdir(output or "") or (output or "").endswith("/")):
        _subtitle_each(model, inputs, form, arguments)
    else:
        with (
            new_file(output, arguments.overwrite) if output else nullcontext() as path,
            path.open("w", encoding="utf-8", errors="surrogateescape") if path else nullcontext(sys.stdout) as file,
        ):
            _write(model, inputs, form, file)
    inputs.require_all()


def _write(model: Recognizer, inputs: Inputs, form: str, file: TextIO) -> None:
    before = "["
    for name, transcript in inputs.results(model.predictor):
        if form == "json":
            entry = {"path": name, "text": transcript.text, "words": [word._asdict() for word in transcript.words]}
            text, before = f"{before} {json.dumps(entry, ensure_ascii=False)}\n", ","
        elif form == "text":
            text = f"{transcript.text}\n" if inputs.single else f"{printable(name)}\t{transcript.text}\n"
        else:
            text = getattr(subtitles, form)(transcript.words)
        tqdm.write(text, file, end="")
    if form == "json":
        print("[]" if before == "[" else "]", file=file)


def _subtitle_each(model: Recognizer, inputs: Inputs, form: str, arguments: Namespace) -> None:
    """A file for each recording, in folders like those that the recordings lie in."""
    if not arguments.output or Path(arguments.output).suffix.lower() in FORMATS or inputs.corpora:
        raise UserError(f"For .{form} files of several recordings, name audio files or folders, and --output FOLDER.")
    top = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in inputs.paths])
    places = {path: Path(arguments.output, os.path.relpath(path, top)).with_suffix(f".{form}") for path in inputs.paths}
    owners: dict[Path, str] = {}
    for path, place in places.items():
        if owners.setdefault(place, path) != path:
            raise UserError(f"{owners[place]} and {path} would both be written to {place}. Transcribe them apart.")
        if place.exists() and not arguments.overwrite:
            raise UserError(f"{place} exists. Choose another --output, or add --overwrite.")
    for path, transcript in inputs.results(model.predictor):
        places[path].parent.mkdir(parents=True, exist_ok=True)
        with new_file(str(places[path]), overwrite=True) as file:
            file.write_text(getattr(subtitles, form)(transcript.words), encoding="utf-8")


@torch.no_grad()
def evaluate(model: Recognizer, arguments: Namespace) -> None:
    from voxtrain.asr.scoring import Examiner, analyze, describe_unknown, error_rates

    _choose_decoder(model, arguments)
    examiner, skipped = Examiner(model), list[Skip]()
    batches = one_pass(examiner.stream(named_corpus(arguments.data, arguments)), arguments.max_unusable_share, skipped)
    results = examiner.assemble(prediction for batch in batches for prediction in examiner.predict(batch))
    metrics: dict[str, Any] = error_rates(results) | analyze(results, max(0, arguments.worst))
    if unknown := examiner.unknown_characters(result["reference"] for result in results):
        print(describe_unknown(arguments.data, unknown), file=sys.stderr)
    if arguments.json:
        print_metrics(metrics | {"unknown_characters": unknown}, skipped, as_json=True)
        return
    interval, worst = metrics.pop("wer_interval"), metrics.pop("worst")
    print_metrics(metrics, skipped, as_json=False)
    if interval:
        print(f"95% interval of the WER: {interval[0]:.2%} to {interval[1]:.2%}")
    for row in worst:
        said, heard = (row[key][:SHOWN] + "…" * (len(row[key]) > SHOWN) for key in ("reference", "hypothesis"))
        print(f"\n{row['errors']} error(s) in {printable(row['id'])}")
        print(f"  said:  {printable(said)}\n  heard: {printable(heard)}")
