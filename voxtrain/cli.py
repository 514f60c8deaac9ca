"""The `voxtrain` command. Results go to stdout, and all else to stderr. Heavy imports come late."""

import argparse
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence

from voxtrain.data.errors import UserError

ONLY_FOR = {"asr": ["lm"], "speaker": ["trials", "cohort", "calibrate"], "tts": ["vocoder", "recognizer", "speaker"]}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="voxtrain", description="Use a trained speech model, or look at a corpus.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, model: bool = True) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("--json", action="store_true", help="print JSON, with rates as fractions")
        if model:
            sub.add_argument("model", help="a run's model/ folder, or a Hub id")
            sub.add_argument("--device", help="such as cpu or cuda:1; by default a GPU if there is one")
        return sub

    transcribe = command("transcribe", "Print the words in recordings of any length.")
    embed = command("embed", "Print the speaker embeddings of recordings.")
    for sub in transcribe, embed:
        sub.add_argument("audio", nargs="+", help="audio files, folders of them, or lists such as manifests")
    transcribe.add_argument("--format", choices=["text", "json", "srt", "vtt"], help="by default, that of --output")
    transcribe.add_argument("--output", help="write to this file; for several recordings' subtitles, to this folder")
    embed.add_argument("--output", help="write them to this .npz file, as `paths` and `embeddings`")

    verify = command("verify", "Say whether two files have the same speaker.")
    verify.add_argument("audio", nargs=2, help="two audio files")
    verify.add_argument("--threshold", type=float, help="decide with this, not with the model's own")

    speak = command("speak", "Synthesise speech into an audio file.")
    align = command("align", "Print when each token of a text is said in a recording.")
    align.add_argument("audio", help="an audio file")
    for sub in speak, align:
        sub.add_argument("text", help="the text, or - to read it from standard input")
        sub.add_argument("--speaker", help="which of the model's speakers; by default the one with the most clips")
    speak.add_argument("--output", default="speech.wav", help="a .wav, .flac, .ogg or .mp3 file (speech.wav)")
    speak.add_argument("--speed", type=float, default=1.0, help="2 is twice as fast, at the same pitch")
    speak.add_argument("--temperature", type=float, default=0.0, help="0 is the likeliest rhythm; 1 varies naturally")
    speak.add_argument("--seed", type=int, default=0, help="picks the rhythm, at a temperature above 0")
    align.add_argument("--output", help="write the times to this .json or .TextGrid file")

    score = command("score", "Print the score of each speaker trial.")
    evaluate = command("evaluate", "Measure a model's error rates on a corpus.")
    export = command("export", "Write a model as an ONNX file, and check it in onnxruntime.")
    export.add_argument("--output", default="model.onnx", help="the file to write (model.onnx)")
    export.add_argument("--check", nargs="+", default=[], help="also compare the two on these audio files")
    inspect = command("inspect", "Say what a corpus holds, and which rows cannot be used.", model=False)
    pack = command("pack", "Write a corpus as shuffled Parquet shards.", model=False)

    for sub in transcribe, embed, speak, align, export:
        sub.add_argument("--overwrite", action="store_true", help="replace --output if it exists")
    for sub in score, evaluate, inspect, pack:
        sub.add_argument("data", help="a corpus, in any form that --train_data takes")
    for sub in score, evaluate, pack:
        sub.add_argument("--max_unusable_share", type=float, default=0.05, help="stop past this share of bad rows")
    for sub in transcribe, embed, score, evaluate, inspect, pack:
        lists = sub.add_argument_group("for lists")
        for role in ("audio", "text", "speaker"):
            lists.add_argument(f"--{role}_column", help=f"the {role} column, where its name is unusual")
        lists.add_argument("--audio_root", help="where relative paths start, if not at the list's folder")

    for sub in transcribe, embed, score, evaluate:
        sub.add_argument("--mixed_precision", choices=["no", "bf16"], default="no", help="bf16 is faster, less exact")

    inspect.add_argument(
        "--eval_data", nargs="+", default=[], help="also list the clips and speakers shared with these"
    )
    inspect.add_argument("--quick", action="store_true", help="read only headers, and compare clips by their paths")
    pack.add_argument("output", help="a new folder")
    pack.add_argument("--split", help="what the shards are called; by default the split that is read, or train")
    pack.add_argument("--shard_mb", type=float, default=500, help="the size of a shard (500)")
    pack.add_argument("--seed", type=int, default=0, help="picks the order")

    for sub in transcribe, evaluate:
        recognisers = sub.add_argument_group("for recognisers")
        recognisers.add_argument("--lm", help="decode by beam search with this ARPA language model, not greedily")
        recognisers.add_argument("--lm_weight", type=float, default=0.5, help="its weight against the audio (0.5)")
        recognisers.add_argument("--word_bonus", type=float, default=1.0, help="added to the score for each word (1)")
        recognisers.add_argument("--beam", type=int, default=32, help="hypotheses kept (32)")
    recognisers.add_argument("--worst", type=int, default=5, help="utterances with the most errors to show (5)")
    for sub in score, evaluate:
        speakers = sub.add_argument_group("for speaker models")
        speakers.add_argument("--trials", help="a trial list of the corpus; by default, made from its labels")
        speakers.add_argument("--cohort", nargs="+", default=[], help="apply AS-norm against these corpora's speakers")
        speakers.add_argument("--cohort_top", type=int, default=300, help="how many of the nearest count (300)")
    speakers.add_argument("--calibrate", action="store_true", help="store the equal-error threshold in the model")
    speakers.add_argument("--new_speakers", action="store_true", help="none is a training speaker, whatever the ids")
    voices = evaluate.add_argument_group("for voices")
    voices.add_argument("--recognizer", help="also give this recogniser's WER on the synthesised speech")
    voices.add_argument(
        "--speaker", help="the model's speaker for rows that name none, or CORPUS for ids like CORPUS/ID"
    )
    for options in speak, voices:
        options.add_argument("--vocoder", help="a SpeechT5 HiFi-GAN, from a folder or the Hub; by default Griffin-Lim")
    export.add_argument("--vocoder", help="for a voice: include this SpeechT5 HiFi-GAN, to give audio and not mels")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    if "model" not in arguments:
        getattr(importlib.import_module("voxtrain.corpus_commands"), arguments.command)(arguments)
        return
    from voxtrain.hardware import keep_freed_memory
    from voxtrain.inference import open_model

    keep_freed_memory()
    model = open_model(arguments.model, arguments.device, mixed_precision=getattr(arguments, "mixed_precision", "no"))
    for task, flags in ONLY_FOR.items():
        if task != model.task and (given := [flag for flag in flags if getattr(arguments, flag, None)]):
            raise UserError(f"--{given[0]} is for '{task}' models, and {arguments.model} is one for '{model.task}'.")
    if arguments.command == "export":
        from voxtrain.exporting import export

        export(importlib.import_module(f"voxtrain.{model.task}.graph").graph(model, arguments), arguments)
        return
    commands = importlib.import_module(f"voxtrain.{model.task}.commands")
    if not hasattr(commands, arguments.command):
        raise UserError(f"{arguments.model} is a model for '{model.task}', so it cannot {arguments.command}.")
    getattr(commands, arguments.command)(model, arguments)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = make_parser().parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that half-written files are cleared away
    try:
        _run(arguments)
    except BrokenPipeError:  # as under `| head`
        os._exit(128 + signal.SIGPIPE)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
