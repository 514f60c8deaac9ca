"""The `voxtrain` command. Results go to stdout, and all else to stderr. Heavy imports come late."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence

from voxtrain.data.errors import UserError


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="voxtrain", description="Use a model that voxtrain has trained.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.add_argument("model", help="a run's model/ folder, or a Hub id")
        sub.add_argument("--json", action="store_true", help="print JSON, with rates as fractions")
        sub.add_argument("--device", help="such as cpu or cuda:1; by default a GPU if there is one")
        return sub

    transcribe = command("transcribe", "Print the words in audio files.")
    transcribe.add_argument("audio", nargs="+", help="audio files, or folders of them")

    embed = command("embed", "Print the speaker embeddings of audio files.")
    embed.add_argument("audio", nargs="+", help="audio files, or folders of them")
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
    for sub in embed, speak, align:
        sub.add_argument("--overwrite", action="store_true", help="replace --output if it exists")

    score = command("score", "Print the score of each speaker trial.")
    evaluate = command("evaluate", "Measure a model's error rates on a corpus.")
    for sub in score, evaluate:
        sub.add_argument("data", help="a corpus, in any form that --train_data takes")
        for role in ("audio", "text", "speaker"):
            sub.add_argument(f"--{role}_column", help=f"the {role} column, where its name is unusual")
        sub.add_argument("--max_unusable_share", type=float, default=0.05, help="stop past this share of bad rows")
        speakers = sub.add_argument_group("for speaker models")
        speakers.add_argument(
            "--trials", help="a trial list of the corpus; by default, trials are made from its labels"
        )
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
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    arguments = make_parser().parse_args(argv)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        from voxtrain.inference import open_model

        model = open_model(arguments.model, arguments.device)
        commands = importlib.import_module(f"voxtrain.{model.task}.commands")
        if not hasattr(commands, arguments.command):
            raise UserError(f"{arguments.model} is a model for '{model.task}', so it cannot {arguments.command}.")
        getattr(commands, arguments.command)(model, arguments)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
