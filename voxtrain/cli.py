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

    evaluate = command("evaluate", "Measure a model's error rates on a corpus.")
    evaluate.add_argument("data", help="a corpus, in any form that --train_data takes")
    for role in ("audio", "text", "speaker"):
        evaluate.add_argument(f"--{role}_column", help=f"the {role} column, where its name is unusual")
    evaluate.add_argument("--max_unusable_share", type=float, default=0.05, help="stop past this share of bad rows")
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
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
