"""What all the shells of one script share: its files, and a limit on the work of following it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.files import read_text
from rankpin.jobs.lint.bash.sources import Sources
from rankpin.jobs.lint.bash.variables import UNKNOWN

MAX_BYTES = 1 << 18
MAX_STEPS = 100_000


class ExhaustedError(Exception):
    """The script loops or recurses past the limit."""


@dataclass
class Context:
    folder: Path  # where the job is taken to start
    sources: Sources
    written: dict[str, str] = field(default_factory=dict)  # files that the script makes
    steps: int = 0
    job_arguments: list[str] = field(default_factory=list)  # the batch shell's, from $0 on
    defaults: dict[str, tuple[int, str]] = field(default_factory=dict)  # taken: where, and what
    edited: Mapping[str, str] = field(default_factory=dict)  # by absolute path; read instead of it

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise ExhaustedError

    def write(self, name: str, text: str, append: bool) -> None:
        before = self.written.get(self._key(name), "") if append else ""
        self.written[self._key(name)] = before + text if len(before) < MAX_BYTES else UNKNOWN

    def read(self, name: str) -> str | None:
        """A text file that the script wrote or that is there already."""
        if self._key(name) in self.written:
            return self.written[self._key(name)]
        if self._key(name) in self.edited:
            return self.edited[self._key(name)]
        if UNKNOWN in name or not os.path.isfile(self._key(name)):
            return None
        try:
            text = read_text(Path(self._key(name)), MAX_BYTES)
        except RankpinError:
            return None
        return None if "\0" in text else text

    def offset_of(self, name: str, text: str, site: int) -> int:
        """Among the sources, of the file that the command at `site` has read as `text`."""
        if self._key(name) in self.written:
            return self.sources.add_quoted(text, site, inline=False)
        return self.sources.add_file(os.path.normpath(self.folder / name), text)

    def _key(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.folder.absolute(), name))
