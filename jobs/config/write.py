"""Writing a configuration file, with the node that it names beside it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

import yaml

from rankpin.common import formats
from rankpin.common.errors import RankpinError
from rankpin.common.files import write_atomically
from rankpin.mapper.node import Node

_HEADER = "# Defaults for rankpin's flags. `rankpin doctor` shows which settings are in force.\n"


def node_path(config: Path) -> Path:
    return config.with_name(f"{config.stem}.node.json")


def prepare(config: Path, *, overwrite: bool) -> None:
    """Refuse now, and not after a wait in the queue."""
    if os.path.exists(config) and not overwrite:
        raise RankpinError(f"{config} exists; edit it, or give --force to replace it")
    try:
        config.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RankpinError(f"cannot write in {config.parent}: {error.strerror}") from error
    if not os.access(config.parent, os.W_OK):
        raise RankpinError(f"cannot write in {config.parent}; choose another --scope")


def write_config(config: Path, node: Node, settings: Mapping[str, object]) -> None:
    """What it replaces is kept beside it, as NAME.old."""
    given = {key: value for key, value in settings.items() if value}
    document = formats.CONFIG.stamp({"topology": node_path(config).name, **given})
    contents = {
        node_path(config): json.dumps(node.to_json(), indent=1) + "\n",
        config: _HEADER + yaml.safe_dump(document, sort_keys=False, allow_unicode=True),
    }
    for path, text in contents.items():
        if path.is_file():
            write_atomically(path.with_name(f"{path.name}.old"), path.read_bytes())
        write_atomically(path, text)
