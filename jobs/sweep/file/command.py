"""The user's own command as a workload. No shell reads it, so its text stays text."""

import re
import shlex
from collections.abc import Mapping

from rankpin.common import values
from rankpin.common.yamlfile import Value
from rankpin.jobs.sweep.points import Point, Scalar

KEYS = ("command", "pattern", "unit", "better", "parameters")

_FROM_THE_CONFIG = ("nodes", "ranks", "ranks_per_node")
_RESERVED = (*KEYS, *_FROM_THE_CONFIG, "kind", "threads", "placement")
_SHELL_SYNTAX = re.compile(r"\|\|?|&&?|;|<|\d?>>?|2>&1")
_BETTER = values.choice("higher", "lower", high="higher", low="lower", max="higher", min="lower")


def read_axes(workload: Value, entries: Mapping[str, Value]) -> dict[str, tuple[Scalar, ...]]:
    workload.mapping(required=["command"])
    command = shlex.join(_words(entries["command"]))
    return {
        "command": (command,),
        **{name: (value,) for name, value in _figure(entries).items()},
        **(_parameters(entries["parameters"], command) if "parameters" in entries else {}),
    }


def program(point: Point) -> list[str]:
    """The command's words, with each `{name}` that the point knows filled in."""
    options = dict(point.workload.options)
    known = {name: value for name, value in options.items() if name not in KEYS}
    known |= {name: getattr(point.config, name) for name in _FROM_THE_CONFIG}
    return [
        re.sub(r"(?<!\$)\{(\w+)\}", lambda found: str(known.get(found[1], found[0])), word)
        for word in shlex.split(str(options["command"]))
    ]


def _words(value: Value) -> list[str]:
    if isinstance(value.content, list):
        words = [values.text(word) for word in value.content]
        if len(words) > 1 and all(" " in word for word in words):
            raise value.error("a list here is one command's words; give each its own workload")
    else:
        try:
            words = shlex.split(values.text(value).replace("\\\n", " "))
            bare = shlex.split(value.text().replace("\\\n", " "), posix=False)
        except ValueError as error:
            raise value.error(f"cannot be split into words: {str(error).lower()}") from error
        if any(map(_SHELL_SYNTAX.fullmatch, bare)):
            raise value.error("no shell reads this; for pipes or redirection write sh -c '...'")
    if not words or not words[0]:
        raise value.error("is empty; name the program to run")
    if re.match(r"\w+=", words[0]):
        raise value.error("no shell reads this; set variables under `env`")
    return words


def _figure(entries: Mapping[str, Value]) -> dict[str, Scalar]:
    if "pattern" not in entries:
        if stray := entries.get("unit") or entries.get("better"):
            raise stray.error("needs a `pattern`; without one the figure is the time taken")
        return {"pattern": None, "unit": "s", "better": "lower"}
    pattern = entries["pattern"]
    try:
        groups = re.compile(values.text(pattern)).groups
    except (re.error, OverflowError, RecursionError) as error:
        raise pattern.error(f"not a regular expression: {error}") from error
    if groups != 1:
        raise pattern.error(r"needs one group around the number, as in 'FOM: (\S+)'")
    if "better" not in entries:
        raise pattern.error("add `better: higher` or `better: lower`, to say which way is faster")
    unit = values.text(entries["unit"]) if "unit" in entries else ""
    return {"pattern": pattern.text(), "unit": unit, "better": _BETTER(entries["better"])}


def _parameters(value: Value, command: str) -> dict[str, tuple[Scalar, ...]]:
    for name, listed in value.mapping().items():
        if name in _RESERVED or not name.isidentifier():
            raise listed.error("cannot be a parameter's name; choose another")
        if not re.search(rf"(?<!\$)\{{{name}\}}", command):
            raise listed.error(f"the command never uses {{{name}}}")
    return {name: values.axis(listed, _as_typed) for name, listed in value.mapping().items()}


def _as_typed(value: Value) -> Scalar:
    """A number only if it prints back as it was typed, so that the program gets `08` or `1e3`."""
    text = values.text(value)
    if re.fullmatch(r"0|-?[1-9]\d{0,14}", text, re.ASCII):
        return int(text)
    return float(text) if re.fullmatch(r"-?\d+\.\d+", text) and str(float(text)) == text else text
