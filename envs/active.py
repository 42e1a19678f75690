"""The active Spack environment: what to call it in a record, and how a job script activates it."""

import hashlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from rankpin.common.errors import RankpinError

# Spack prints `export SPACK_ENV=PATH` unquoted, so the shell would split or run anything else.
_ACTIVATABLE = re.compile(r"[\w./][\w./+,:=@%-]*")


@dataclass(frozen=True)
class Identity:
    name: str
    lock_hash: str | None  # None without a readable lock file


def active_directory() -> Path | None:
    directory = os.environ.get("SPACK_ENV")
    return Path(directory) if directory else None


def active_identity() -> Identity | None:
    """The active environment's name and a hash of everything that it pins. Never raises."""
    directory = active_directory()
    if directory is None:
        return None
    try:
        roots = json.loads((directory / "spack.lock").read_bytes())["roots"]
        hashes = " ".join(sorted(root["hash"] for root in roots))
    except (OSError, ValueError, KeyError, TypeError):
        return Identity(directory.name, None)
    return Identity(directory.name, hashlib.sha256(hashes.encode()).hexdigest()[:16])


def activation_lines(environment: str | Path) -> list[str]:
    """Shell lines that activate a named environment or a directory, or else end the script."""
    if Path(environment).is_dir():
        environment = Path(environment).absolute()
    if not _ACTIVATABLE.fullmatch(str(environment)):
        raise RankpinError(
            f"Spack cannot activate {str(environment)!r}; "
            "use a name or a directory without spaces or shell punctuation"
        )
    spack = '"${SPACK_ROOT:+$SPACK_ROOT/bin/}spack"'
    return [
        f"spack_activation=$({spack} env activate --sh {environment}) || exit",
        'eval "$spack_activation"',
    ]
