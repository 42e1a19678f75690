"""A problem with a lock file, and the phrases that several checks share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rankpin.common.formatting import listed
from rankpin.envs.lock import Package

RESOLVE = "`spack concretize --force --fresh`"


@dataclass(frozen=True)
class LockProblem:
    check: str
    problem: str
    fix: str


# Text is a note: a remark, or what could not be checked, so that silence is not taken for a pass.
Outcomes = Iterator[LockProblem | str]


def names(packages: Iterable[Package]) -> str:
    return listed(sorted({package.name for package in packages}), most=5)
