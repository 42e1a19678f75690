"""Reading spack.lock: the concrete packages of an environment, and the edges between them."""

import functools
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rankpin.common.errors import RankpinError
from rankpin.common.files import read_text
from rankpin.envs.compatibility import FACTS, Software

MAX_BYTES = 64 << 20
VERSIONS = range(1, 9)


@dataclass(frozen=True)
class Edge:
    hash: str
    types: frozenset[str]  # of build, link, run and test
    virtuals: frozenset[str]


@dataclass(frozen=True)
class Target:
    name: str
    features: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Package:
    hash: str
    software: Software
    external: bool
    target: Target
    variants: Mapping[str, tuple[str, ...]]  # a variant that is on has the one value "True"
    edges: tuple[Edge, ...]
    compilers: tuple[Software, ...] = ()  # of its C and C++

    @property
    def name(self) -> str:
        return self.software.name

    @property
    def is_compiler(self) -> bool:
        return self.name in FACTS["compilers"]

    @property
    def is_tool(self) -> bool:
        return self.is_compiler or self.name in FACTS["build_tools"]

    def has(self, variant: str) -> bool:
        return self.variants.get(variant) == ("True",)


@dataclass(frozen=True)
class Lock:
    path: Path
    roots: tuple[str, ...]
    packages: Mapping[str, Package]  # by hash, since names can repeat

    @property
    def digest(self) -> str:
        """A root's hash covers everything below it, so this changes whenever any package does."""
        return hashlib.sha256(" ".join(sorted(self.roots)).encode()).hexdigest()[:16]

    def mpi(self, package: Package) -> Package | None:
        for edge in package.edges:
            if "mpi" in edge.virtuals or self.packages[edge.hash].name in FACTS["mpis"]:
                return self.packages[edge.hash]
        return None

    def gcc_runtime(self, package: Package) -> Package | None:
        below = (self.packages[edge.hash] for edge in package.edges)
        return next((child for child in below if child.name == "gcc-runtime"), None)

    @functools.cached_property
    def needed_to_run(self) -> list[Package]:
        """The roots with all that they link or run, which leaves out build tools."""
        return by_name(self.packages[key] for key in reachable(self.roots, self._needed_by))

    def named(self, *names: str) -> list[Package]:
        return [package for package in self.needed_to_run if package.name in names]

    def loaded_with(self, *keys: str) -> list[Package]:
        """These packages with all that may share their process, which a tool does not."""

        def below(parent: str) -> list[str]:
            return [] if self.packages[parent].is_tool else self._needed_by(parent)

        reached = (self.packages[each] for each in reachable(keys, below))
        return [package for package in reached if not package.is_tool]

    def _needed_by(self, key: str) -> list[str]:
        return [edge.hash for edge in self.packages[key].edges if edge.types & {"link", "run"}]


def by_name(packages: Iterable[Package]) -> list[Package]:
    return sorted(packages, key=lambda package: (package.name, package.hash))


def reachable(starts: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    seen: set[str] = set()
    pending = list(starts)
    while pending:
        if (key := pending.pop()) not in seen:
            seen.add(key)
            pending.extend(neighbours(key))
    return seen


def locate(environment: Path) -> Path:
    """The lock file of an environment, given its directory, its manifest or the file itself."""
    directory = environment.parent if environment.name == "spack.yaml" else environment
    if not os.path.isdir(directory):
        return environment
    if not os.path.exists(path := directory / "spack.lock"):
        raise RankpinError(
            f"there is no spack.lock in {directory.absolute()}; "
            "name an environment, or solve this one with `spack concretize`"
        )
    return path


def load(path: Path) -> Lock:
    try:
        document = json.loads(read_text(path, MAX_BYTES))
        _check_version(path, document)
        return _lock(path, document)
    except json.JSONDecodeError as error:
        damage = f"line {error.lineno} is not JSON"
    except KeyError as error:
        damage = f"{error} is missing"
    except (TypeError, AttributeError, ValueError, RecursionError):
        damage = "it does not have a lock file's structure"
    raise RankpinError(f"{path} is damaged: {damage}; delete it and run `spack concretize`")


def _check_version(path: Path, document: Any) -> None:
    if "_meta" not in document:
        raise RankpinError(f"{path} is not a Spack lock file; name a spack.lock or its directory")
    version = document["_meta"]["lockfile-version"]
    if version not in VERSIONS:
        raise RankpinError(
            f"{path} has lock-file version {version}, "
            f"but rankpin reads versions {VERSIONS[0]} to {VERSIONS[-1]}; upgrade rankpin"
        )


def _lock(path: Path, document: Any) -> Lock:
    parts = list(_with_included(document))
    roots = tuple(_text(root["hash"]) for part in parts for root in part["roots"])
    specs = {key: spec for part in parts for key, spec in part["concrete_specs"].items()}
    packages = {key: _package(key, spec) for key, spec in specs.items()}
    for key in [*roots, *(edge.hash for package in packages.values() for edge in package.edges)]:
        if key not in packages:
            raise KeyError(key)
    if not roots:
        raise RankpinError(f"{path} holds no packages; add specs to spack.yaml and solve it")
    return Lock(
        path, roots, {key: _with_compilers(each, packages) for key, each in packages.items()}
    )


def _with_compilers(package: Package, packages: Mapping[str, Package]) -> Package:
    """From version 6 on, which came with Spack 1.0, a compiler is a dependency."""
    edges = [edge for edge in package.edges if edge.virtuals & {"c", "cxx"}]
    providers = (packages[edge.hash].software for edge in edges)
    named = tuple(Software(provider.name, provider.version) for provider in providers)
    return replace(package, compilers=package.compilers + named)


def _with_included(document: Any) -> Iterator[Any]:
    yield document
    for included in document.get("include_concrete", {}).values():
        yield from _with_included(included)


def _package(key: str, spec: Any) -> Package:
    if len(spec) == 1:  # before version 3, a package is filed under its name
        ((name, fields),) = spec.items()
        spec = {"name": name, **fields}
    prefix = spec.get("external", {}).get("path")
    software = Software(_text(spec["name"]), _text(spec["version"]), prefix and Path(prefix))
    variants = {
        name: tuple(map(str, value if isinstance(value, list) else [value]))
        for name, value in spec.get("parameters", {}).items()
    }
    below = spec.get("dependencies", ())
    edges = tuple(map(_edge, below.values() if isinstance(below, dict) else below))
    target = _target(spec["arch"]["target"])
    package = Package(key, software, "external" in spec, target, variants, edges)
    if "compiler" not in spec:
        return package
    compiler = Software(_text(spec["compiler"]["name"]), _text(spec["compiler"]["version"]))
    return replace(package, compilers=(compiler,))


def _edge(edge: Any) -> Edge:
    key = _text(edge["build_hash"] if "build_hash" in edge else edge["hash"])
    if "type" in edge:  # before version 5
        return Edge(key, _words(edge["type"]), frozenset())
    parameters = edge["parameters"]
    return Edge(key, _words(parameters["deptypes"]), _words(parameters["virtuals"]))


def _target(target: Any) -> Target:
    if isinstance(target, str):
        return Target(target)
    return Target(_text(target["name"]), _words(target.get("features", ())))


def _words(values: Any) -> frozenset[str]:
    return frozenset(map(_text, values))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value
