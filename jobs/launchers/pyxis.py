"""pyxis, with which srun starts each task, and so `rankpin exec` too, inside a container."""

import os
import sys
from collections.abc import Mapping, Sequence

from rankpin import common
from rankpin.jobs.launchers.srun import SrunDialect

_GRAMMAR = SrunDialect.grammar
_MOUNTS = "container-mounts"


def in_container(flags: Sequence[str], job: Mapping[str, str]) -> bool:
    """By srun's `flags` or by the `job`'s options."""
    given = {*job, *(option.name for option in _GRAMMAR.parse(flags)[0])}
    return not given.isdisjoint(("container-image", "container-name"))


def with_installation(flags: Sequence[str], job: Mapping[str, str]) -> list[str]:
    """srun's `flags`, which in a container also mount this rankpin and its Python."""
    if not in_container(flags, job):
        return list(flags)
    own = [option for option in _GRAMMAR.parse(flags)[0] if option.name == _MOUNTS]
    mounts = [option.value for option in own] or ([job[_MOUNTS]] if _MOUNTS in job else [])
    mounts += [f"{folder}:{folder}:ro" for folder in _installation()]
    kept = [word for at, word in enumerate(flags) if not any(at in each.words for each in own)]
    return [*kept, f"--{_MOUNTS}={','.join(mounts)}"]


def _installation() -> list[str]:
    """The image's own /usr must stay."""
    source = os.path.dirname(os.path.realpath(common.__path__[0]))
    folders = {sys.prefix, sys.base_prefix, source} - {"/", "/usr", "/usr/local"}
    return sorted(f for f in folders if not any(f.startswith(f"{other}/") for other in folders))
