"""Whether spack.lock still stands for its manifest."""

import re
from collections.abc import Iterator
from pathlib import Path

from rankpin.common import yamlfile
from rankpin.common.errors import RankpinError
from rankpin.envs.checks.problem import LockProblem, Outcomes
from rankpin.envs.compatibility import within
from rankpin.envs.host import Host
from rankpin.envs.lock import Lock

_SAME_MOMENT = 2.0  # seconds; a copy or a checkout writes files in any order
# A spec's package, and its version unless that is a range, a list or a branch.
_ROOT = re.compile(r"(?:\w+\.)*([\w-]+)\s*(?:@=?([\d.]+)(?![\w.:,-]))?")


def age(lock: Lock, _: Host) -> Outcomes:
    manifest = lock.path.with_name("spack.yaml")
    if not manifest.is_file():
        yield "there is no spack.yaml beside the lock file, so its age was not checked"
        return
    try:
        changes = "; ".join(_changes(lock, manifest))
    except RankpinError as error:  # Spack reads some YAML that rankpin would not guess at
        yield f"the lock file's age was not checked: {error}"
        return
    if changes:
        problem = f"the lock file is older than its manifest: {changes}"
        yield LockProblem("stale", problem, "run `spack concretize --force`")


def _changes(lock: Lock, manifest: Path) -> Iterator[str]:
    """What has happened to `manifest` since `lock` was solved."""
    entries = yamlfile.load(manifest).mapping(required=["spack"])["spack"].mapping()
    solved = lock.path.stat().st_mtime
    for path in [manifest, *_included(manifest, entries.get("include"))]:
        if path.stat().st_mtime > solved + _SAME_MOMENT:
            yield f"{path.name} is newer"
    # Times alone miss a lock that was copied later, or rewritten by `spack install`.
    roots = [lock.packages[key].software for key in lock.roots]
    for spec in _texts(entries.get("specs")):
        if wanted := _ROOT.match(spec):
            name, version = wanted[1], wanted[2] or ""
            known = any(root.name == name and within(root.version, version) for root in roots)
            if not known and name not in _virtuals(lock):
                yield f"{wanted[0].strip()} is not among its roots"


def _virtuals(lock: Lock) -> set[str]:
    """Lock files before version 5 record none, so the common ones are assumed."""
    edges = (edge for package in lock.packages.values() for edge in package.edges)
    return {"mpi", "blas", "lapack"}.union(*(edge.virtuals for edge in edges))


def _texts(value: yamlfile.Value | None) -> list[str]:
    items = value.items() if value else []
    return [item.content for item in items if isinstance(item.content, str) and item.content]


def _included(manifest: Path, include: yamlfile.Value | None) -> Iterator[Path]:
    """The local files that the manifest includes, singly or as a folder."""
    for item in include.items() if include else []:
        for name in _texts(item.content.get("path") if isinstance(item.content, dict) else item):
            path = manifest.parent / name
            yield from [path] if path.is_file() else sorted(path.glob("*.yaml"))
