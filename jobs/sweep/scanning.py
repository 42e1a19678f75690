"""Finding a command's figures in its output, or in a file that it wrote."""

import contextlib
import math
import re
from collections.abc import Mapping

from rankpin.common.errors import RankpinError
from rankpin.jobs.sweep.user_command import UserCommand

REQUIRED = "."  # the name under which `require` is looked for, which no figure can have

_SEARCHED_BYTES = 4 << 20  # at a time, so no match is longer


class Scanner:
    """Takes text in pieces of any size, and keeps the last match of each pattern."""

    def __init__(self, command: UserCommand, file: str | None = None) -> None:
        figures = command.figures.items()
        self._patterns = {name: f.pattern for name, f in figures if f.pattern and f.file == file}
        self._require = command.require
        self._unsearched = bytearray()
        self._found: dict[str, str] = {}

    def feed(self, chunk: bytes) -> None:
        self._unsearched += chunk
        if len(self._unsearched) > _SEARCHED_BYTES:
            lines, newline, rest = self._unsearched.rpartition(b"\n")
            self._search(lines if newline else rest)
            self._unsearched = rest[-_SEARCHED_BYTES // 2 :]

    def matches(self) -> Mapping[str, str]:
        """The text of each figure that was found, and REQUIRED if that was."""
        self._search(self._unsearched)
        return self._found

    def _search(self, data: bytearray) -> None:
        text = data.decode(errors="replace").replace("\r\n", "\n")
        if self._require and re.search(self._require, text, re.MULTILINE):
            self._found[REQUIRED] = ""
        for name, pattern in self._patterns.items():
            for found in re.finditer(pattern, text, re.MULTILINE):
                if found[1]:
                    self._found[name] = found[1][:80]


def number(text: str) -> float:
    """As programs print them: 1.5e3, Fortran's 1.5D+03, 1,500.0, or ending a sentence."""
    plain = text.strip().rstrip(".,;").lower().replace("d", "e")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", plain):
        plain = plain.replace(",", "")
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(plain)):
            return value
    raise RankpinError(f"the pattern's group took {text!r}, which is not a finite number")
