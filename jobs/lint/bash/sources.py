"""The job script and the texts that it runs, end to end, so that an offset is a place in any."""

import re
from dataclasses import dataclass, field

_AFTER_LITERAL_QUOTE = re.compile(r"""('|<<-? *['"\\].*\n)\Z""")


@dataclass(frozen=True)
class Edit:
    span: range  # of characters in the sources; empty to insert
    text: str


@dataclass(frozen=True)
class _Part:
    text: str
    start: int
    file: str | None = None
    # Of a text that the script expands, from a here-document or between double quotes:
    site: int | None = None  # the command that runs it
    inline: bool = False  # whether it is an argument of that command


@dataclass
class Sources:
    script: str
    _parts: list[_Part] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join([self.script, *(part.text for part in self._parts)])

    def add_file(self, file: str, text: str) -> int:
        """Its offset."""
        known = [part.start for part in self._parts if part.file == file]
        return known[0] if known else self._append(text, file)

    def add_quoted(self, text: str, site: int, inline: bool) -> int:
        """The offset of commands that the script itself holds, for the command at `site`."""
        start = self.script.find(text, site) if inline else -1
        start = start if start > 0 else self.script.rfind(text, 0, site)
        quote = _AFTER_LITERAL_QUOTE.search(self.script, max(0, start - 200), max(0, start))
        if start > 0 and (quote or "$" in text):  # nothing in it was expanded, or would be
            return start
        known = [part.start for part in self._parts if (part.site, part.text) == (site, text)]
        return known[0] if known else self._append(text, None, site, inline)

    def is_expanded(self, offset: int) -> bool:
        return self._part_at(offset).site is not None

    def respelled(self, span: range, new: str) -> tuple[range, str] | None:
        """The same replacement where it can be made: for expanded text, in the script."""
        part = self._part_at(span.start)
        if part.site is None:
            return span, new
        old = part.text[span.start - part.start : span.stop - part.start]
        escaped = "".join(r"\\?" * (each in '$"`') + re.escape(each) for each in old)
        found = old and self._nearest(rf"(?<!\w){escaped}(?![\w,-])", part.site, part.inline)
        single_quoted = "$" in part.text and "\\$" not in self.script
        spelling = new if single_quoted else new.replace("$", "\\$")
        return (range(*found.span()), spelling) if found else None

    def line_of(self, offset: int) -> tuple[str | None, int]:
        """The file, which is None for the script, and the line in it."""
        part = self._part_at(offset)
        return part.file, line_at(part.text, offset - part.start)

    def _append(
        self, text: str, file: str | None, site: int | None = None, inline: bool = False
    ) -> int:
        last = self._parts[-1] if self._parts else _Part(self.script, 0)
        self._parts.append(_Part(text, last.start + len(last.text) + 1, file, site, inline))
        return self._parts[-1].start

    def _part_at(self, offset: int) -> _Part:
        return next((p for p in reversed(self._parts) if p.start <= offset), _Part(self.script, 0))

    def _nearest(self, pattern: str, site: int, inline: bool) -> re.Match[str] | None:
        """An argument follows its command, unless a variable holds it; a file is written first."""
        found = list(re.finditer(pattern, self.script))
        after = [each for each in found if each.start() > site] if inline else []
        before = [each for each in reversed(found) if 0 < each.start() < site]
        return next(iter(after + before), None)


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
