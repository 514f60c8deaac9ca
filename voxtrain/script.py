"""From a command line to a script's `main`: recipes, flags, and plain messages for mistakes."""

import argparse
import gc
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import fields
from importlib.resources import files
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args, get_origin

import yaml
from jsonargparse import ArgumentParser, get_loader
from torch.distributed import DistError

from voxtrain.data.errors import UserError
from voxtrain.settings import Settings
from voxtrain.stopping import Stopped, follow_launcher, leave

S = TypeVar("S", bound=Settings)


def find_recipe(name: str) -> str:
    """A file, or else the shipped recipe of that name."""
    if Path(name).is_file():
        return name
    recipes = {path.name: path for path in files("voxtrain.recipes").iterdir() if path.name.endswith(".yaml")}
    if recipe := recipes.get(name.removeprefix("recipes/").removesuffix(".yaml") + ".yaml"):
        return str(recipe)
    raise UserError(f"--config {name} is not a file, nor one of the recipes {', '.join(sorted(recipes))}.")


def read_recipe(kind: type[Settings], name: str) -> dict[str, Any]:
    try:
        values = get_loader("yaml")(Path(find_recipe(name)).read_text(encoding="utf-8-sig")) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"--config {name} is not readable YAML: {error}") from None
    if not isinstance(values, dict):
        raise UserError(f"--config {name} must hold lines of the form `flag: value`.")
    for field in fields(kind):
        value = values.get(field.name)
        if get_origin(field.type) is list and isinstance(value, str | int | float):
            values[field.name] = [value]
        elif value is False and "no" in get_args(field.type):  # YAML's reading of a bare `no`
            values[field.name] = "no"
    return values


def parse_settings(kind: type[S], arguments: Sequence[str]) -> S:
    parser = ArgumentParser(
        allow_abbrev=False, exit_on_error=False, usage="%(prog)s [--config RECIPE] [--FLAG VALUE ...]"
    )
    parser.add_argument("--config", action="config", help="A YAML file or a shipped recipe's name. Flags override it.")
    parser.add_class_arguments(kind)
    for field in fields(kind):  # take `--train_data A B` and a bare `--log_audio`, as transformers does
        action = parser._option_string_actions[f"--{field.name}"]
        if bool in (field.type, *get_args(field.type)):
            action.nargs, action.const = "?", True
        elif get_origin(field.type) is list:
            for option in action.option_strings:
                del parser._option_string_actions[option]
            for owner in (parser._actions, *(group._group_actions for group in parser._action_groups)):
                owner[:] = [other for other in owner if other is not action]
            item = get_args(field.type)[0]
            parser.add_argument(f"--{field.name}", type=item, nargs="*", default=action.default, help=action.help)

    # Recipes go first, so that flags beat them wherever they stand.
    first = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    first.add_argument("--config", action="append", default=[])
    recipes, flags = first.parse_known_args(arguments)

    def as_flag(recipe: str) -> str:
        return f"--config={json.dumps(read_recipe(kind, recipe), ensure_ascii=False)}"

    ahead = [as_flag(name) for name in recipes.config]
    if any(flag.partition("=")[0] == "--num_train_epochs" for flag in flags):
        ahead.append("--max_steps=null")

    def parse(words: list[str]) -> S:
        try:
            values = parser.instantiate(parser.parse_args(words))
        except argparse.ArgumentError as error:
            raise UserError(f"{error}\nSee --help for the flags and their values.") from None
        return kind(**{field.name: values[field.name] for field in fields(kind)})

    settings = parse([*ahead, *flags])
    return parse([as_flag(base), *ahead, *flags]) if (base := settings.base_recipe()) else settings


def run(main: Callable[[S], None], kind: type[S]) -> NoReturn:
    follow_launcher()
    gc.freeze()  # or every full collection, while a long list is read, would walk all that torch has imported
    again = "Run the same command to go on from the last checkpoint."
    try:
        main(parse_settings(kind, sys.argv[1:]))
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        leave(1)
    except (Stopped, KeyboardInterrupt) as stop:
        number = stop.signal if isinstance(stop, Stopped) else signal.SIGINT
        print(f"Stopped by {number.name}. {again}", file=sys.stderr)
        leave(128 + number)
    except RuntimeError as error:
        if not (isinstance(error, DistError) or re.search(r"DataLoader worker \(pid|/gloo/", str(error))):
            raise
        print(f"error: Lost another process of this run: {str(error).splitlines()[0]}\n{again}", file=sys.stderr)
        sys.stderr.flush()
        os._exit(1)  # a tidy exit would wait for the one that is gone
    leave(0)
