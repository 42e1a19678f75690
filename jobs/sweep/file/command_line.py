"""A command line in a sweep file. No shell reads it, so what needs one is refused."""

import difflib
import re
import shlex
from collections.abc import Collection, Iterable, Iterator

from rankpin.common import values
from rankpin.common.errors import unknown
from rankpin.common.yamlfile import Value

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*" """, re.VERBOSE | re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[|&;<>`]|\$\(|(?<!\S)#")
# A line that starts with a flag can only continue the one before.
_SECOND_COMMAND = re.compile(r"\n\s*[^\s-]")

# After $, %, @, ^ or a backslash, braces are the shell's, curl's, git's or TeX's.
_NAME_IN_BRACES = re.compile(r"(?<![$%@^{])(?<!\\)\{([A-Za-z_]\w*)\}")
_AWK_STATEMENTS = ("print", "next", "nextfile", "exit", "getline")
_PYTHON_FORMATTING = re.compile(r"""\bf["']|\.format\(""")


def words(value: Value) -> list[str]:
    """From a list of words, or from a line that is split as a shell would split it."""
    if isinstance(value.content, list):
        found = [values.text(word) for word in value.content]
        if len(found) > 1 and all(" " in word for word in found):
            raise value.error("a list here is one command's words; give each its own workload")
    else:
        found = _split(value)
    if not found or not found[0]:
        raise value.error("is empty; name the program to run")
    if re.match(r"\w+=", found[0]):
        raise value.error("no shell reads this; set variables under `env`")
    return found


def refuse_unknown_names(value: Value, texts: Iterable[str], known: Collection[str]) -> None:
    """A `{name}` that nothing fills would reach the program as it stands."""
    if name := next(unknown_names(texts, known), None):
        raise value.error(f"{unknown('placeholder', name, known)}, or give {name} a value")


def unknown_names(texts: Iterable[str], known: Collection[str]) -> Iterator[str]:
    """Those in braces that look meant as placeholders."""
    for text in texts:
        for name in _NAME_IN_BRACES.findall(text):
            if name in known or name in _AWK_STATEMENTS:
                continue
            misspelt = difflib.get_close_matches(name, known, cutoff=0.8)
            if misspelt or not _PYTHON_FORMATTING.search(text):
                yield name


def _split(value: Value) -> list[str]:
    line = values.text(value).replace("\\\n", " ").strip()
    try:
        found = shlex.split(line)
    except ValueError as error:
        raise value.error(f"cannot be split into words: {str(error).lower()}") from error
    unquoted = _QUOTED.sub("_", line)
    if _SECOND_COMMAND.search(unquoted):
        raise value.error(
            "has several lines, but is one command; put an earlier step under `setup`,"
            " end a continued line with \\, or write sh -c '...'"
        )
    if syntax := _SHELL_SYNTAX.search(unquoted):
        raise value.error(
            f"no shell reads this, so {syntax[0]} would be text; put an earlier step under `setup`,"
            " write sh -c '...', or quote it"
        )
    return found
