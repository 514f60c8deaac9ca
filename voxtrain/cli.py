"""The `voxtrain` command. Results go to stdout, and all else to stderr. Heavy imports come late."""

import argparse
import importlib
import sys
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
    speakers.add_argument("--new_speakers", action="store_true", help="ids shared with training are other people")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    arguments = make_parser().parse_args(argv)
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
