"""Reading one configuration file."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rankpin.common import formats, yamlfile
from rankpin.common.errors import RankpinError
from rankpin.common.yamlfile import Value
from rankpin.mapper.request import OPTIONS, Request
from rankpin.mapper.topology.sites import site_file

_OWN_KEY = re.compile(r"(?:^\s*|^\s*#SBATCH\s+--|(?<!\S)--)(account|partition)\b|(?<!\S)-([Ap])")


def read_settings(path: Path) -> dict[str, tuple[Any, int]]:
    """Each setting's value and line. A planner option's key is its name in `Request`.

    The key `placement` itself is there only if it has no value.
    """
    entries = _entries(yamlfile.load(path, allow_empty=True), ["format", *_READERS, "placement"])
    stated = entries.pop("format", None)
    if stated and not formats.CONFIG.reads(stated.integer()):
        raise stated.error(formats.CONFIG.refusal(stated.integer()))
    if all(key in entries and not entries[key].is_empty for key in ("site", "topology")):
        raise entries["topology"].error("`site` and `topology` each name a node; keep only one")
    if "directives" in entries:
        refuse_commented_directives(entries["directives"])
    if "placement" in entries and not entries["placement"].is_null:
        entries |= _entries(entries.pop("placement"), list(OPTIONS))
    return {
        key: (None if value.is_empty else _READERS.get(key, _planner_option)(value), value.line)
        for key, value in entries.items()
    }


def key_for(directive: str) -> str | None:
    """The key that says what `directive` does. Only a key can be overridden, or name the node's."""
    found = _OWN_KEY.search(directive)
    return found and (found[1] or {"A": "account", "p": "partition"}[found[2]])


def _entries(value: Value, keys: list[str]) -> dict[str, Value]:
    return {} if value.is_null else value.options(keys)


def _site(value: Value) -> str:
    name = value.text()
    try:
        site_file(name)
    except RankpinError as error:
        raise value.error(str(error)) from None
    return name


def _beside_the_file(value: Value) -> Path:
    return Path(value.source).parent / os.path.expanduser(value.text())


def _topology(value: Value) -> str:
    return str(_beside_the_file(value))


def _spack_environment(value: Value) -> str:
    """A directory, or else the name of one of Spack's own environments."""
    folder = _beside_the_file(value)
    return os.path.normpath(folder) if "/" in value.text() or folder.is_dir() else value.text()


def _modules(value: Value) -> list[str]:
    texts = (item.text() for item in value.items() if not item.is_null)
    return [name for text in texts for name in text.replace(",", " ").split()]


def refuse_commented_directives(directives: Value) -> None:
    for item in directives.items():
        if item.comment.startswith("#SBATCH"):
            raise item.error(
                "YAML reads #SBATCH as a comment; write the option alone, as --qos=debug"
            )


def _directives(value: Value) -> list[str]:
    items = [item for item in value.items() if not item.is_empty]
    for item in items:
        if key := key_for(item.text()):
            raise item.error(f"the {key} has a key of its own; write `{key}: NAME` instead")
    return [item.text() for item in items]


def _planner_option(value: Value) -> str:
    text = ",".join(item.text() for item in value.items())
    try:
        Request.from_options({value.key.lstrip("-"): text})
    except RankpinError as error:
        raise value.error(str(error).partition(": ")[2] or str(error)) from None
    return text


_READERS: dict[str, Callable[[Value], Any]] = {
    "site": _site,
    "topology": _topology,
    "account": Value.text,
    "partition": Value.text,
    "modules": _modules,
    "directives": _directives,
    "spack_environment": _spack_environment,
}
