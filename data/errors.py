"""The two ways in which input can be wrong, and how to quote it."""

import re


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, row or flag, and the cure."""


class UnusableRow(UserError):
    """One row cannot be used. Training lists it and carries on."""


def printable(text: str) -> str:
    """Users' text on one line, with nothing in it that a terminal would obey."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)
