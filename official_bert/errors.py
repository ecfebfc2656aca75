"""The exceptions that users are meant to see."""

from collections.abc import Sequence


class BertError(ValueError):
    """A fault the user can mend. The message names the file, the place, the cause and a remedy."""


class NotSaved(BertError):
    """A checkpoint could not be written. A run can go on from the one before."""


class Interrupted(Exception):
    """A signal stopped a run, which saved its state first."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


# MERGED Wording that messages share.


def first_few(names: Sequence[str], most: int = 12) -> str:
    """Such as "a, b and 3 more"."""
    hidden = len(names) - most
    return ", ".join(names[:most]) + (f" and {hidden:,} more" if hidden > 0 else "")
