"""The words of an #SBATCH line, which sbatch splits by rules of its own and never expands."""

import re

from rankpin.common.errors import RankpinError

_QUOTED = r"""  "(?P<double>(?:\\.|[^"\\])*)"  |  '(?P<single>(?:\\.|[^'\\])*)'  """
_PIECE = re.compile(rf"""{_QUOTED} | (?P<bare>(?:\\\S|[^\s"'\\\#])+) | \\""", re.VERBOSE)
_START = re.compile(r"\S")
_PLAIN = re.compile(r"[\w@%+=:,./\[\]&|*-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def split(line: str) -> list[tuple[str, range]]:
    """The words that sbatch finds in what follows `#SBATCH`, each with its place in `line`."""
    words = []
    position = 0
    while (first := _START.search(line, position)) and first[0] != "#":
        word, position = "", first.start()
        while piece := _PIECE.match(line, position):
            text = piece["double"] or piece["single"] or piece["bare"] or ""
            word += re.sub(r"\\(.)", r"\1", text)
            position = piece.end()
        if line.startswith(("'", '"'), position):
            raise RankpinError(f"the directive {line.strip()!r} has an unmatched quote")
        words.append((word, range(first.start(), position)))
    return words


def line(*words: str) -> str:
    """The #SBATCH line in which sbatch finds exactly `words`."""
    return " ".join(["#SBATCH", *map(_quote, words)])


def parse_extra(text: str) -> list[str]:
    """The words of a user's own directive: `--qos=debug`, `qos=debug` or `#SBATCH -q debug`."""
    _refuse_control_characters(text)
    words = [word for word, _ in split(text.strip().removeprefix("#SBATCH"))]
    if not words or not re.match(r"-{0,2}[A-Za-z]", words[0]):
        raise RankpinError(f"{text!r} is not an sbatch option; write one such as --qos=debug")
    return words if words[0].startswith("-") else [f"--{words[0]}", *words[1:]]


def _quote(word: str) -> str:
    _refuse_control_characters(word)
    option = re.match(r"--[a-z-]+=", word)
    start = option.end() if option else 0
    if _PLAIN.fullmatch(word, start):
        return word
    escaped = re.sub(r'["\\]', r"\\\g<0>", word[start:])
    return f'{word[:start]}"{escaped}"'


def _refuse_control_characters(text: str) -> None:
    if _CONTROL.search(text):
        raise RankpinError(
            f"an #SBATCH line cannot hold {text!r}; remove the line break or control character"
        )
