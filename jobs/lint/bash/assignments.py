"""`NAME=value`, and the commands that take such words: export, local, declare."""

import re
from collections.abc import Sequence

from rankpin.jobs.lint.bash.expansion import Expander
from rankpin.jobs.lint.bash.syntax import list_words
from rankpin.jobs.lint.bash.tree import Word
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variable, Variables

DECLARERS = ("export", "declare", "typeset", "local", "readonly")

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\[([^]]*)\])?(\+?)=(.*)", re.DOTALL)


def assigned_name(word: Word) -> str:
    """Empty if `word` is no assignment."""
    assignment = _ASSIGNMENT.match(word.text)
    return assignment[1] if assignment else ""


def assign(expander: Expander, word: Word, offset: int | None) -> None:
    """`offset` is that of the word's text among the sources."""
    assignment = _ASSIGNMENT.match(word.text)
    assert assignment is not None
    name, subscript, append, value = assignment.groups()
    old = expander.variables.get(name, Variable()).items
    expander.spend(len(old) // 200)
    if value.startswith("(") and value.endswith(")"):
        fields = [text for item in list_words(value[1:-1]) for text in expander.fields(item.text)]
        keyed = any(text.startswith("[") for text in fields)
        items = [UNKNOWN] if keyed else [*(old.values() if append else ()), *fields]
        expander.variables[name] = Variable(dict(enumerate(items)), origin=word.placed(offset))
    elif (index := expander.number(subscript) if subscript else 0) is None:
        expander.variables[name] = Variable({0: UNKNOWN})
    else:
        text = (old.get(index, "") if append else "") + expander.string(value)
        expander.variables.assign(name, text, index, word.placed(offset))


def declare(
    expander: Expander, command: Sequence[Word], offset: int | None, shadowed: Variables
) -> None:
    """`shadowed` is given the earlier values of what becomes local."""
    declarer, variables = command[0].text, expander.variables
    flags = "".join(word.text for word in command if word.text.startswith("-"))
    for word in [] if "f" in flags else command[1:]:
        written = assigned_name(word)  # otherwise a bare name, or a quoted "NAME=value"
        name, joined, value = (written or expander.string(word.text)).partition("=")
        if not name.isidentifier():
            continue
        if declarer == "local":
            shadowed.setdefault(name, variables.get(name, Variable()))
        if written:
            assign(expander, word, offset)
        elif joined:
            variables.assign(name, value)
        elif declarer != "export" and name not in variables:
            variables.unset(name)
        if declarer == "export" or "x" in flags:
            variables.export(name)
