"""What a word becomes: quotes, parameters, arithmetic, command substitution and splitting."""

import codecs
import fnmatch
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rankpin.jobs.lint.bash import arithmetic
from rankpin.jobs.lint.bash.syntax import end_of
from rankpin.jobs.lint.bash.variables import MAX_LENGTH, UNKNOWN, Variables

MAX_ITEMS = 4096  # of a range such as {0..7}; a longer one is unknown

# While a word is built, these mark the gap between two fields and a field that may be empty.
_GAP, _QUOTED = "\x1f", "\x1e"
_LITERAL = re.compile(r"""[^\\'"`$]+""")
_BARE_PARAMETER = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!-])")
_PARAMETER = re.compile(
    r"(?P<length>#(?=[\w@*]))?(?P<name>\w+|[@*#])(?:\[(?P<index>[^]]*)\])?"
    r"(?P<operator>:?[-=+?]|##?|%%?|//?|:|$)(?P<operand>.*)",
    re.DOTALL,
)
_RANGE = re.compile(r"\{(\d{1,9})\.\.(\d{1,9})(?:\.\.([1-9]\d{0,8}))?\}")


@dataclass(frozen=True)
class Expander:
    variables: Variables
    arguments: Sequence[str]  # from $0 on
    capture: Callable[[str], str]  # what these commands would print
    spend: Callable[[int], None]  # see Context
    assume: Callable[[str, str], bool]  # whether to take this parameter's default

    def fields(self, word: str) -> list[str]:
        if numbers := _RANGE.fullmatch(word):
            first, last, step = (int(number or 1) for number in numbers.groups())
            self.spend(min(abs(last - first), MAX_ITEMS) // 20)
            return number_range(first, step if first <= last else -step, last)
        marked = self._expand(word, quoted=False)
        return [field.replace(_QUOTED, "") for field in re.split(f"{_GAP}+", marked) if field]

    def string(self, word: str) -> str:
        """Without splitting, as in an assignment."""
        return _unmarked(self._expand(word, quoted=False, split=False))

    def document(self, text: str) -> str:
        """As in a here-document, where quotes are ordinary characters."""
        return _unmarked(self._expand(text, quoted=True, escapable="$`\\"))

    def number(self, expression: str) -> int | None:
        return arithmetic.evaluate(self.document(expression).replace('"', ""), self.variables)

    def _expand(self, text: str, quoted: bool, split: bool = True, escapable: str = '$`\\"') -> str:
        result, position = "", 0
        while position < len(text) and len(result) <= MAX_LENGTH:
            piece = text[position : _end_of_piece(text, position, quoted)]
            position += len(piece)
            self.spend(len(piece) // 100 + (1 if piece[0] == "$" else 0))
            if len(piece) == 1 or piece[0] not in "\\'\"`$":
                result += piece
            elif piece[0] == "\\":
                escapes = not quoted or piece[1] in escapable
                result += "" if piece[1] == "\n" else piece[1] if escapes else piece
            elif piece[0] == '"':
                inner = self._expand(piece[1:-1], quoted=True)
                result += inner if piece.endswith(('@"', '@}"', '@]}"')) else _QUOTED + inner
            elif piece[0] == "'" or piece[1] == "'":
                result += _QUOTED + (piece[1:-1] if piece[0] == "'" else unescape(piece[2:-1]))
            elif quoted or not split:
                result += _GAP.join(_QUOTED + value for value in self._substitute(piece))
            else:
                result += re.sub(self._separators(), _GAP, _GAP.join(self._substitute(piece)))
        self.spend(len(result) // 100)
        return result if len(result) <= MAX_LENGTH else UNKNOWN

    def _separators(self) -> str:
        own = self.variables.value("IFS")
        return f"[{re.escape(own)}]" if own else r"[ \t\n]"

    def _substitute(self, piece: str) -> list[str]:
        if piece.startswith(("$((", "$[")):
            value = self.number(piece[2:-1])
            return [UNKNOWN if value is None else str(value)]
        if piece.startswith(("$(", "`")):
            commands = piece[2:-1] if piece[0] == "$" else piece[1:-1]
            return [self.capture(commands).rstrip("\n")]
        parameter = _PARAMETER.fullmatch(piece[2:-1] if piece[1] == "{" else piece[1:])
        if not parameter:
            return [UNKNOWN]
        values = self._values(parameter)
        selector = parameter["index"] or parameter["name"]
        if parameter["length"]:
            count = len(values) if selector in "@*" else len("".join(values))
            return [UNKNOWN if UNKNOWN in "".join(values) else str(count)]
        if selector == "*":
            return [(self.variables.value("IFS") or " ")[0].join(values)]
        return values

    def _values(self, parameter: re.Match[str]) -> list[str]:
        name, operator, operand = parameter.group("name", "operator", "operand")
        values = self._lookup(name, parameter["index"])
        if operator[-1:] in ("-", "=", "+"):
            # A script that gives a default is judged by it, whatever the job may be given.
            given_outside = values is None or (values == [UNKNOWN] and name.isdecimal())
            if given_outside and operator[-1] != "+":
                default = self.string(operand)
                if not self.assume(name, default):
                    return [UNKNOWN]
                if operator[-1] == "=":
                    self.variables.assign(name, default)
                return [default]
            present = any(values or ()) if operator[0] == ":" else bool(values)
            if present == (operator[-1] == "+"):
                values = [self.string(operand)]
                if operator[-1] == "=":
                    self.variables.assign(name, values[0])
            return values or []
        if values is None:
            return [UNKNOWN]
        if operator in ("", "?", ":?"):
            return values
        if operator == ":":
            return self._slice(values, operand, parameter["index"] or name, name)
        self.spend(sum(map(len, values)) // 10)
        pattern, _, replacement = (
            operand.partition("/") if operator[0] == "/" else (operand, "", "")
        )
        return [_edit(v, operator, self.string(pattern), self.string(replacement)) for v in values]

    def _lookup(self, name: str, index: str | None) -> list[str] | None:
        """None for a variable that the script never mentions."""
        if name in "@*":
            return list(self.arguments[1:])
        if name == "#":
            return [UNKNOWN if UNKNOWN in self.arguments[1:] else str(len(self.arguments) - 1)]
        if name.isdecimal() and len(name) < 9:
            beyond = [UNKNOWN] if self.arguments[1:][-1:] == [UNKNOWN] else []
            return list(self.arguments[int(name) : int(name) + 1]) or beyond
        if name not in self.variables:
            return None
        items = self.variables[name].items
        if index in ("@", "*"):
            return [items[key] for key in sorted(items)]
        key = self.number(index) if index else 0
        if key is None or (key not in items and UNKNOWN in items.values()):
            return [UNKNOWN]
        if key < 0:
            key += max(items, default=0) + 1
        return [items[key]] if key in items else []

    def _slice(self, values: list[str], operand: str, selector: str, name: str) -> list[str]:
        offset, _, length = operand.partition(":")
        start, count = self.number(offset), self.number(length or str(MAX_LENGTH))
        if start is None or count is None or UNKNOWN in "".join(values):
            return [UNKNOWN]
        if selector in "@*":
            return values[max(0, start - 1) if name in "@*" else start :][:count]
        return [value[start:][:count] for value in values]


def number_range(first: int, step: int, last: int) -> list[str]:
    if not step or (last - first) // step >= MAX_ITEMS:
        return [UNKNOWN]
    return [str(number) for number in range(first, last + (1 if step > 0 else -1), step)]


def unescape(text: str) -> str:
    """With the backslash escapes of `$'...'` and printf."""
    known = r"(?:\\x[0-9a-fA-F]{2}|\\[0-3][0-7]{2}|\\[abfnrtv\\'\"])"
    return re.sub(known, lambda escape: codecs.decode(escape[0], "unicode_escape"), text)


def _end_of_piece(text: str, start: int, quoted: bool) -> int:
    if plain := _LITERAL.match(text, start) or _BARE_PARAMETER.match(text, start):
        return plain.end()
    ordinary = quoted and text.startswith(("'", '"', "$'"), start)
    return start + 1 if ordinary else end_of(text, start)


def _unmarked(text: str) -> str:
    return text.replace(_QUOTED, "").replace(_GAP, " ")


def _edit(value: str, operator: str, pattern: str, replacement: str) -> str:
    """${value#pattern}, ${value%pattern} and ${value/pattern/replacement}."""
    if UNKNOWN in value + pattern:
        return UNKNOWN
    if operator[0] == "/":
        literal = re.fullmatch(r"[^*?[#%]+", pattern)
        if not literal or len(value) * len(replacement) > MAX_LENGTH:
            return UNKNOWN
        return value.replace(pattern, replacement, 1 if operator == "/" else -1)
    if len(value) > MAX_ITEMS:
        return UNKNOWN
    cuts = range(len(value) + 1)
    for cut in cuts if operator in ("#", "%%") else reversed(cuts):
        head, tail = value[:cut], value[cut:]
        if fnmatch.fnmatchcase(head if operator[0] == "#" else tail, pattern):
            return tail if operator[0] == "#" else head
    return value
