"""The active Spack environment: what to call it in a record, and how a job script activates it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.envs import lock

# Spack prints `export SPACK_ENV=PATH` unquoted, so the shell would split or run anything else.
_ACTIVATABLE = re.compile(r"[\w./][\w./+,:=@%-]*")
# A view is a link to ._NAME/HASH beside it, which Spack replaces whenever the environment changes.
_BEHIND_A_VIEW = re.compile(r"/\._([^/]+)/[a-z2-7]{32}/")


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
        return Identity(directory.name, lock.load(directory / "spack.lock").digest)
    except RankpinError:
        return Identity(directory.name, None)


def lasting_path(path: str) -> str:
    """`path` for a job that may start after the next `spack install`: through the view's link."""
    return _BEHIND_A_VIEW.sub(r"/\1/", path)


def can_activate(environment: str | Path) -> bool:
    return bool(_ACTIVATABLE.fullmatch(str(environment)))


def activation_lines(environment: str | Path) -> list[str]:
    """Shell lines that activate a named environment or a directory, or else end the script."""
    if environment and os.path.isdir(environment):
        environment = Path(environment).absolute()
    if not can_activate(environment):
        raise RankpinError(
            f"Spack cannot activate {str(environment)!r}; "
            "use a name or a directory without spaces or shell punctuation"
        )
    spack = '"${SPACK_ROOT:+$SPACK_ROOT/bin/}spack"'
    return [
        f"spack_activation=$({spack} env activate --sh {environment}) || exit",
        'eval "$spack_activation"',
    ]
