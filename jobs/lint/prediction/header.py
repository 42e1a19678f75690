"""A script's #SBATCH lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rankpin.common.errors import RankpinError
from rankpin.jobs.lint.bash.sources import Edit, line_at
from rankpin.jobs.slurm import directives
from rankpin.jobs.slurm.options import SBATCH

DIRECTIVE = re.compile(r"^#SBATCH(.*)", re.MULTILINE)
_FIRST_COMMAND = re.compile(r"^[^\S\n]*[^\s#]|\Z", re.MULTILINE)


@dataclass(frozen=True)
class Flag:
    name: str  # the option's long name
    value: str
    span: range | None = None  # where the script spells the option out, if it can be edited there


@dataclass(frozen=True)
class Header:
    script: str  # the whole of it
    settings: Mapping[str, Flag]
    end: int  # of the last directive
    heterogeneous: int | None = None  # where the job's second component starts

    def value(self, name: str) -> str | None:
        return self.settings[name].value if name in self.settings else None

    def adding(self, option: str) -> Edit:
        return Edit(range(self.end, self.end), f"\n#SBATCH {option}")

    def with_option(self, name: str, text: str) -> list[Edit]:
        """Edits that make `text` the option `name`; none if sbatch's command line sets it."""
        if name not in self.settings:
            return [self.adding(text)]
        span = self.settings[name].span
        return [Edit(span, text)] if span else []


def read_header(text: str, command_line: Sequence[str] = ()) -> Header:
    """The options in `command_line` override the script's, as sbatch's own do."""
    first_command = _FIRST_COMMAND.search(text)
    assert first_command is not None
    heeded = list(DIRECTIVE.finditer(text, 0, first_command.start()))
    end = heeded[-1].end() if heeded else len(text.partition("\n")[0])
    settings: dict[str, Flag] = {}
    heterogeneous = None
    for line in heeded:
        if line[1].lower().split()[:1] in (["hetjob"], ["packjob"]):
            heterogeneous = line.start()
            break
        try:
            settings |= {setting.name: setting for setting in settings_of(line)}
        except RankpinError as error:
            raise RankpinError(f"line {line_at(text, line.start())}: {error}") from error
    settings |= {each.name: Flag(each.name, each.value) for each in SBATCH.parse(command_line)[0]}
    return Header(text, settings, end, heterogeneous)


def settings_of(line: re.Match[str]) -> Iterator[Flag]:
    words = directives.split(line[1])
    for option in SBATCH.parse([word for word, _ in words])[0]:
        first, last = words[option.words[0]][1], words[option.words[-1]][1]
        span = range(line.start(1) + first.start, line.start(1) + last.stop)
        yield Flag(option.name, option.value, span)
