"""The two ways in which input can be wrong."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the file, row or flag, and the cure."""


class UnusableRow(UserError):
    """One row cannot be used. Training lists it and carries on."""
