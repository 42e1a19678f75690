"""Errors meant for the user, which the command line prints without a traceback.

`rankpin exec` loads this once per rank, so loading it imports nothing new.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(11, 32), *range(127, 160))}


class RankpinError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the fix."""


def unknown(what: str, given: str, valid: "Iterable[str]") -> str:
    """Word a refusal of `given`, with the nearest valid choice and the full list."""
    import difflib

    choices = list(valid)
    nearest = difflib.get_close_matches(given.lower(), choices, n=1)
    hint = f" (did you mean {nearest[0]!r}?)" if nearest else ""
    return f"unknown {what} {given!r}{hint}; choose from {', '.join(choices)}"


def without_controls(text: str) -> str:
    """With control characters spelt out, lest they drive a terminal. Line breaks stay."""
    return text.translate(_CONTROLS)


def warn(message: str) -> None:
    # In one write, so that the lines of many ranks do not mingle.
    if sys.stderr:
        sys.stderr.write(f"rankpin: {without_controls(message)}\n")
        sys.stderr.flush()
