"""The 64-bit integer arithmetic of `$(( ))`."""

import operator
import re
from collections.abc import Callable

from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables

_TOKEN = re.compile(r"[\w#]+|\+\+|--|\*\*|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S")
_ASSIGNMENT = re.compile(r"(<<|>>|[-+*/%&|^]?)=")
_WRAP = 1 << 64


def _quotient(left: int, right: int) -> int:
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


# From the loosest to the tightest.
_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"<<": lambda left, right: left << right % 64, ">>": lambda left, right: left >> right % 64},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _quotient, "%": lambda a, b: a - b * _quotient(a, b)},
    {"**": lambda left, right: pow(left, right, _WRAP)},
)
_BINARY = {sign: (level, f) for level, signs in enumerate(_LEVELS) for sign, f in signs.items()}
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": operator.not_,
}


def evaluate(expression: str, variables: Variables) -> int | None:
    """The value, or None if it is unknown or bash would refuse it."""
    reader = _Reader(_TOKEN.findall(expression)[::-1], variables)
    try:
        value = reader.sequence() if reader.tokens else 0
    except (ValueError, IndexError, ZeroDivisionError, RecursionError):
        return None
    return None if reader.tokens else value


def integer(text: str) -> int | None:
    """A constant as bash reads it: 10, 012, 0xa or 2#1010."""
    base, marked, digits = text.strip().rpartition("#")
    try:
        if marked:
            return _wrapped(int(digits, int(base)))
        return _wrapped(int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0))
    except ValueError:
        return None


def _wrapped(value: int) -> int:
    return (value + _WRAP // 2) % _WRAP - _WRAP // 2


def _apply(sign: str, left: int | None, right: int | None) -> int | None:
    return None if left is None or right is None else _wrapped(_BINARY[sign][1](left, right))


class _Reader:
    def __init__(self, tokens: list[str], variables: Variables) -> None:
        self.tokens = tokens  # the next one is the last
        self.variables = variables

    def peek(self) -> str:
        return self.tokens[-1] if self.tokens else ""

    def take(self, *tokens: str) -> str:
        return self.tokens.pop() if self.peek() in tokens else ""

    def until(self, closer: str) -> int | None:
        value = self.sequence()
        if not self.take(closer):
            raise ValueError(f"expected {closer}")
        return value

    def sequence(self) -> int | None:
        value = self.choice()
        while self.take(","):
            value = self.choice()
        return value

    def choice(self) -> int | None:
        condition = self.binary(0)
        if not self.take("?"):
            return condition
        then, otherwise = self.until(":"), self.choice()
        return None if condition is None else then if condition else otherwise

    def binary(self, loosest: int) -> int | None:
        value = self.operand()
        while (sign := self.peek()) in _BINARY and _BINARY[sign][0] >= loosest:
            self.take(sign)
            value = _apply(sign, value, self.binary(_BINARY[sign][0] + (sign != "**")))
        return value

    def operand(self) -> int | None:
        token = self.tokens.pop()
        if token == "(":
            return self.until(")")
        if token in ("++", "--"):
            name = self.tokens.pop()
            return self.store(name, 0, _apply(token[0], self.load(name, 0), 1))
        if token in _UNARY:
            value = self.operand()
            return None if value is None else _wrapped(_UNARY[token](value))
        return self.variable(token) if token.isidentifier() else integer(token)

    def variable(self, name: str) -> int | None:
        index = self.until("]") if self.take("[") else 0
        value = self.load(name, index)
        if step := self.take("++", "--"):
            self.store(name, index, _apply(step[0], value, 1))
        elif assignment := _ASSIGNMENT.fullmatch(self.peek()):
            self.tokens.pop()
            right, sign = self.choice(), assignment[1]
            return self.store(name, index, _apply(sign, value, right) if sign else right)
        return value

    def load(self, name: str, index: int | None) -> int | None:
        if name not in self.variables or index is None:
            return None
        items = self.variables[name].items
        return integer(items.get(index, UNKNOWN if items.get(0) == UNKNOWN else "") or "0")

    def store(self, name: str, index: int | None, value: int | None) -> int | None:
        known = value is not None and index is not None
        self.variables.assign(name, str(value) if known else UNKNOWN, index or 0)
        return value
