"""The words of an #SBATCH line, which sbatch splits by rules of its own and never expands."""

import re

from rankpin.common.errors import RankpinError

_QUOTED = r"""  "(?P<double>(?:\\.|[^"\\])*)"  |  '(?P<single>(?:\\.|[^'\\])*)'  """
_PIECE = re.compile(rf"""{_QUOTED} | (?P<bare>(?:\\\S|[^\s"'\\\#])+) | \\""", re.VERBOSE)
_PLAIN = re.compile(r"[\w@%+=:,./\[\]&|*-]+", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


def split(line: str) -> list[str]:
    """The words that sbatch finds in what follows `#SBATCH`."""
    words: list[str] = []
    rest = line.lstrip()
    while rest and not rest.startswith("#"):
        word, position = "", 0
        while piece := _PIECE.match(rest, position):
            word += re.sub(
                r"\\(.)", r"\1", piece["double"] or piece["single"] or piece["bare"] or ""
            )
            position = piece.end()
        if rest.startswith(("'", '"'), position):
            raise RankpinError(f"the directive {line.strip()!r} has an unmatched quote")
        words.append(word)
        rest = rest[position:].lstrip()
    return words


def line(*words: str) -> str:
    """The #SBATCH line in which sbatch finds exactly `words`."""
    return " ".join(["#SBATCH", *map(_quote, words)])


def parse_extra(text: str) -> list[str]:
    """The words of a user's own directive: `--qos=debug`, `qos=debug` or `#SBATCH -q debug`."""
    _refuse_control_characters(text)
    words = split(text.strip().removeprefix("#SBATCH"))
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
