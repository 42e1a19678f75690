"""The keys of a `command` workload, read into the options that UserCommand describes."""

import re
import shlex
from collections.abc import Mapping

from rankpin.common import values
from rankpin.common.yamlfile import Value
from rankpin.jobs.sweep.file import command_line
from rankpin.jobs.sweep.points import Scalar
from rankpin.jobs.sweep.user_command import COUNTS, OWN_OPTIONS, PLACEHOLDER, is_inside

_FIGURE_KEYS = ("pattern", "unit", "better", "file")
KEYS = (
    *("command", "parameters", "vary", *_FIGURE_KEYS, "figures", "require"),
    *("directory", "inputs", "setup"),
)

_RESERVED = (*OWN_OPTIONS, *COUNTS, "parameters", "kind", "placement")
_BETTER = values.choice("higher", "lower", high="higher", low="lower", max="higher", min="lower")


def read_axes(entries: Mapping[str, Value]) -> dict[str, tuple[Scalar, ...]]:
    """`vary` is as `parameters`, but its values compete for the best configuration."""
    words = command_line.words(entries["command"])
    given = {key: value for key, value in entries.items() if not value.is_null}
    options = {"command": shlex.join(words), **_figures(given), **_surroundings(given)}
    parameters = _parameters(given, options)
    if "vary" in given:
        options["run.tuned"] = " ".join(given["vary"].mapping())
    known = (*parameters, *COUNTS)
    command_line.refuse_unknown_names(entries["command"], words, known)
    if setup := given.get("setup"):
        command_line.refuse_unknown_names(setup, command_line.words(setup), known)
    for key, paths in _paths(options).items():
        if paths:
            command_line.refuse_unknown_names(given.get(key) or given["figures"], paths, known)
    return {name: (value,) for name, value in options.items()} | parameters


def names_threads_beyond_command(options: Mapping[str, tuple[Scalar, ...]]) -> bool:
    """Only a rank learns the count that the planner chose, and it runs just the command."""
    return any("{threads}" in f"{name} {each}" for name, each in options.items() if "." in name)


def _paths(options: Mapping[str, Scalar]) -> dict[str, list[str]]:
    """By the key that they were given under."""
    inputs = [f"{name} {path}" for name, path in options.items() if name.startswith("input.")]
    files = (name for name in options if name.endswith(".file"))
    return {"inputs": inputs, "file": [str(options[name]) for name in files]}


def _figures(entries: Mapping[str, Value]) -> dict[str, Scalar]:
    """The main figure is that of `pattern`, or else the first of `figures`."""
    shared = {"file": entries["file"]} if "file" in entries else {}
    named = {}
    for name, value in entries["figures"].mapping().items() if "figures" in entries else ():
        if not re.fullmatch(r"\w[\w -]*", name):
            raise value.error("cannot be a figure's name; use letters, digits, _ and -")
        named[name] = _figure(shared | value.mapping(_FIGURE_KEYS, required=["pattern"]))
    options: dict[str, Scalar] = {}
    if "pattern" in entries:
        main = _figure(entries)
    elif (
        stray := entries.get("unit") or entries.get("better") or (not named and shared.get("file"))
    ):
        raise stray.error("needs a `pattern`; without one the figure is the time taken")
    elif named:
        options["run.figure"] = name = next(iter(named))
        main = named.pop(name)
    else:
        main = {"pattern": None, "unit": "s", "better": "lower"}
    options |= {"run.file" if key == "file" else key: value for key, value in main.items()}
    for name, figure in named.items():
        options |= {f"figure.{name}.{key}": value for key, value in figure.items()}
    if "require" in entries:
        options["run.require"] = _regular_expression(entries["require"]).pattern
    return options


def _figure(entries: Mapping[str, Value]) -> dict[str, Scalar]:
    pattern = entries["pattern"]
    if _regular_expression(pattern).groups != 1:
        raise pattern.error(r"needs one group around the number, as in 'FOM: (\S+)'")
    if "better" not in entries:
        raise pattern.error("add `better: higher` or `better: lower`, to say which way is faster")
    unit = values.text(entries["unit"]) if "unit" in entries else ""
    file = {"file": values.text(entries["file"])} if "file" in entries else {}
    return {"pattern": pattern.text(), "unit": unit, "better": _BETTER(entries["better"]), **file}


def _regular_expression(value: Value) -> re.Pattern[str]:
    try:
        return re.compile(values.text(value))
    except (re.error, OverflowError, RecursionError) as error:
        raise value.error(f"not a regular expression: {error}") from error


def _surroundings(entries: Mapping[str, Value]) -> dict[str, Scalar]:
    options: dict[str, Scalar] = {}
    for item in entries["inputs"].items() if "inputs" in entries else ():
        links = item.mapping() if isinstance(item.content, dict) else {item.text(): item}
        for name, source in links.items():
            if not values.text(source) or (name != source.text() and not is_inside(name)):
                raise source.error(
                    "an input is a path, or a name within the run's directory for one"
                )
            options[f"input.{name}"] = source.text()
    directory = entries.get("directory")
    fresh = values.choice("fresh", "current")(directory) == "fresh" if directory else bool(options)
    if directory and options and not fresh:
        raise directory.error("`inputs` are linked into a fresh directory; drop one of the two")
    if fresh:
        options["run.directory"] = "fresh"
    if "setup" in entries:
        options["run.setup"] = shlex.join(command_line.words(entries["setup"]))
    return options


def _parameters(
    entries: Mapping[str, Value], options: Mapping[str, Scalar]
) -> dict[str, tuple[Scalar, ...]]:
    texts = (f"{name} {text}" for name, text in options.items() if not name.endswith("pattern"))
    used = {name for text in texts for name in PLACEHOLDER.findall(text)}
    axes: dict[str, tuple[Scalar, ...]] = {}
    for key in filter(entries.__contains__, ("parameters", "vary")):
        for name, listed in entries[key].mapping().items():
            if name in _RESERVED or name in axes or not name.isidentifier():
                raise listed.error("cannot be a parameter's name; choose another")
            if name not in used:
                raise listed.error(f"the command never uses {{{name}}}")
            axes[name] = values.axis(listed, _as_typed)
    return axes


def _as_typed(value: Value) -> Scalar:
    """A number only if it prints back as it was typed, so that the program gets `08` or `1e3`."""
    text = values.text(value)
    if re.fullmatch(r"0|-?[1-9]\d{0,14}", text, re.ASCII):
        return int(text)
    return float(text) if re.fullmatch(r"-?\d+\.\d+", text) and str(float(text)) == text else text
