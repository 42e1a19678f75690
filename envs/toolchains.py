"""The toolchain behind each package of a lock file."""

from collections import defaultdict
from dataclasses import dataclass

from rankpin.envs.lock import Lock, Package, by_name


@dataclass(frozen=True)
class Entry:
    name: str
    version: str
    hash: str
    compilers: list[str]
    gcc_runtime: str | None
    target: str
    external: bool
    build_only: bool

    @property
    def toolchain(self) -> str:
        if self.external:
            return "external"
        if not self.compilers:
            return "no compiler"
        runtime = [f"gcc-runtime@{self.gcc_runtime}"] if self.gcc_runtime else []
        return " ".join([*self.compilers, *runtime, self.target])


def entries(lock: Lock) -> list[Entry]:
    needed = {package.hash for package in lock.needed_to_run}

    def entry(package: Package) -> Entry:
        runtime = lock.gcc_runtime(package)
        return Entry(
            name=package.name,
            version=package.software.version,
            hash=package.hash,
            compilers=[str(compiler) for compiler in package.compilers],
            gcc_runtime=runtime.software.version if runtime else None,
            target=package.target.name,
            external=package.external,
            build_only=package.hash not in needed,
        )

    return [entry(package) for package in by_name(lock.packages.values())]


def grouped(lock: Lock) -> dict[str, list[str]]:
    """The packages of each toolchain, compiled ones first. Build tools are in brackets."""
    groups = defaultdict(list)
    for entry in sorted(entries(lock), key=lambda e: (not e.compilers, e.toolchain, e.build_only)):
        package = f"{entry.name}@{entry.version}"
        groups[entry.toolchain].append(f"({package})" if entry.build_only else package)
    return dict(groups)
