"""Commands whose result follows from their arguments alone."""

import fnmatch
import operator
import re
from collections.abc import Callable, Sequence

from rankpin.jobs.lint.bash import arithmetic
from rankpin.jobs.lint.bash.expansion import number_range, unescape
from rankpin.jobs.lint.bash.variables import MAX_LENGTH, UNKNOWN, Variables

_CONVERSION = re.compile(r"%(%|[-#0 ]*\d{0,3}[sdixX]|)")
_COMPARISONS = {
    f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}


def holds(words: Sequence[str], patterns: bool) -> bool | None:
    """The verdict of `test`, or with `patterns` of `[[`; None if it cannot be told."""
    for joints, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        at = next((i for i, word in enumerate(words) if word in joints), 0)
        if at and "(" not in words:
            sides = {holds(words[:at], patterns), holds(words[at + 1 :], patterns)}
            return decisive if decisive in sides else None if None in sides else not decisive
    if UNKNOWN in "".join(words):
        return None
    match words:
        case ["!", _, *_]:
            verdict = holds(words[1:], patterns)
            return None if verdict is None else not verdict
        case [] | [_] | ["-n", _]:
            return bool(words and words[-1])
        case ["-z", text]:
            return not text
        case [left, "=" | "==" | "!=" as sign, right]:
            same = fnmatch.fnmatchcase(left, right) if patterns else left == right
            return same != (sign == "!=")
        case [left, sign, right] if sign in _COMPARISONS:
            numbers = [arithmetic.integer(left), arithmetic.integer(right)]
            return None if None in numbers else bool(_COMPARISONS[sign](*numbers))
    return None


def _echo(arguments: Sequence[str], _: str) -> str:
    flags = arguments[0] if arguments and re.fullmatch(r"-[neE]+", arguments[0]) else ""
    text = " ".join(arguments[1:] if flags else arguments)
    return (unescape(text) if "e" in flags else text) + ("" if "n" in flags else "\n")


def _printf(arguments: Sequence[str], _: str) -> str:
    template, *values = arguments or [""]
    values.reverse()

    def convert(conversion: re.Match[str]) -> str:
        if conversion[1] in ("%", ""):
            return conversion[1] or UNKNOWN
        text = values.pop() if values else ""
        if conversion[1].endswith("s"):
            return conversion[0] % text
        number = arithmetic.integer(text or "0")
        if number is None:
            return UNKNOWN
        return conversion[0] % (number % (1 << 64) if conversion[1][-1] in "xX" else number)

    printed = []
    while True:  # the template is reused for as long as it takes values
        before = len(values)
        printed.append(_CONVERSION.sub(convert, unescape(template)))
        if len(printed) * len(template) > MAX_LENGTH:
            return UNKNOWN
        if len(values) in (0, before):
            return "".join(printed)


def _seq(arguments: Sequence[str], _: str) -> str:
    separator, words = "\n", list(arguments)
    if words and words[0].startswith("-s"):
        separator = words.pop(0)[2:] or (words.pop(0) if words else "")
    if not 1 <= len(words) <= 3 or not all(re.fullmatch(r"-?\d{1,9}", word) for word in words):
        return UNKNOWN
    first, step = (int(word) for word in [*words[:-1], "1", "1"][:2])
    return separator.join(number_range(first, step, int(words[-1]))) + "\n"


def _expr(arguments: Sequence[str], _: str) -> str:
    value = arithmetic.evaluate(" ".join(arguments), Variables())
    return UNKNOWN if value is None else f"{value}\n"


def _tr(arguments: Sequence[str], text: str) -> str:
    characters = [unescape(argument) for argument in arguments]
    if [len(each) for each in characters] != [1, 1] or UNKNOWN in characters:
        return UNKNOWN
    return text.replace(characters[0], characters[1])


# From arguments and standard input to standard output.
FILTERS: dict[str, Callable[[Sequence[str], str], str]] = {
    "cat": lambda arguments, text: UNKNOWN if arguments else text,
    "echo": _echo,
    "expr": _expr,
    "printf": _printf,
    "seq": _seq,
    "tr": _tr,
}
