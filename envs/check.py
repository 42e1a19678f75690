"""What in a lock file would fail on a node. Each check reads the lock and yields findings."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from rankpin.envs import active, staleness
from rankpin.envs.compatibility import FACTS, Software, numbers
from rankpin.envs.gpus import label, runs_on
from rankpin.envs.host import Host
from rankpin.envs.lock import Lock, Package, Target, by_name, reachable

_RESOLVE = "`spack concretize --force --fresh`"
_NAMED = 4  # packages that a message names before it counts the rest
# The families whose targets list no features, or none that another family lacks.
_FAMILIES = {"x86_64": r"x86_64.*", "aarch64": r"aarch64|armv.*", "ppc64le": r"ppc64le|power\d+le"}


@dataclass(frozen=True)
class Finding:
    check: str
    problem: str
    fix: str


def findings(lock: Lock, host: Host) -> list[Finding]:
    return [finding for check in _CHECKS for finding in check(lock, host)]


def unchecked(lock: Lock, host: Host) -> Iterator[str]:
    """What could not be checked, so that silence is not taken for a pass."""
    if host.machine is None:
        yield "the CPU, libc and launcher can be checked only on the node itself"
    if _named(lock, "cuda") and host.driver is None:
        yield "the NVIDIA driver is unknown, so CUDA's version was not checked; give --driver"
    if host.gpus is None and (_named(lock, "cuda") or _named(lock, "hip")):
        yield "found no GPU, so the GPU architecture and hwloc's back end were not checked"
    if host.gpus and not host.gpus.architectures and host.gpus.vendor in FACTS["architectures"]:
        yield "cannot tell the GPU's architecture, so it was not checked; name it with --gpu"
    if host.machine and (reason := _why_launcher_is_unchecked(lock, host)):
        yield f"mpi4py was not checked against the launcher: {reason}"
    if not lock.path.with_name("spack.yaml").is_file():
        yield "there is no spack.yaml beside the lock file, so its age was not checked"


def _mixed_compilers(lock: Lock, _: Host) -> Iterator[Finding]:
    built = _group(lock.needed_to_run, lambda package: map(str, lock.compilers(package)))
    if len(built) > 1:
        shares = "; ".join(f"{compiler} built {_names(built[compiler])}" for compiler in built)
        fix = f"require one compiler for `c` and `cxx`, and run {_RESOLVE}"
        yield Finding("compilers", f"compilers are mixed: {shares}", fix)


def _gcc_runtimes(lock: Lock, _: Host) -> Iterator[Finding]:
    """A process loads one libstdc++, its topmost package's, which must serve all below it."""
    needed = lock.needed_to_run
    linkers = _group(needed, lambda package: (e.hash for e in package.edges if "link" in e.types))
    for newer in _named(lock, "gcc-runtime"):
        above = reachable([newer.hash], lambda key: (p.hash for p in linkers.get(key, ())))
        older = [
            package
            for package in by_name(lock.packages[key] for key in above)
            if (own := lock.gcc_runtime(package))
            and numbers(own.software.version) < numbers(newer.software.version)
        ]
        if older:
            yield Finding(
                "gcc-runtime",
                f"an older gcc-runtime is linked above {newer.software}, by {_names(older)}",
                f"build them with gcc@{newer.software.version}, through {_RESOLVE}",
            )


def _libc(lock: Lock, host: Host) -> Iterator[Finding]:
    for libc in dict.fromkeys(package.software for package in _named(lock, "glibc", "musl")):
        if host.libc and not _serves(host.libc, libc):
            problem = f"the packages need {libc}, but this node has {host.libc}"
            yield Finding("libc", problem, f"run {_RESOLVE} on a node like this one")


def _serves(present: Software, needed: Software) -> bool:
    recent = not present.version or numbers(present.version) >= numbers(needed.version)
    return present.name == needed.name and recent


def _cpu_target(lock: Lock, host: Host) -> Iterator[Finding]:
    built = [package for package in lock.needed_to_run if not package.external]
    for target in dict.fromkeys(package.target for package in built):
        if lack := _cpu_lacks(target, host):
            packages = _names(package for package in built if package.target == target)
            yield Finding(
                "target",
                f"this CPU {lack}, so it cannot run the {target.name} code of {packages}",
                f"run {_RESOLVE} on this node, or require a target that all your nodes have",
            )


def _cpu_lacks(target: Target, host: Host) -> str | None:
    for family, pattern in _FAMILIES.items():
        if re.fullmatch(pattern, target.name) and host.machine not in (family, None):
            return f"is {host.machine}"
    if host.cpu_features is None:
        return None
    needed = set(target.features)
    if target.name in FACTS["cpu_levels"]:
        included = [text for level, text in FACTS["cpu_levels"].items() if level <= target.name]
        needed.update(" ".join(included).split())
    missing = sorted(needed - host.cpu_features)
    return f"lacks {_shorten(missing)}" if missing else None


def _driver(lock: Lock, host: Host) -> Iterator[Finding]:
    for cuda in (package.software for package in _named(lock, "cuda")):
        if host.driver and numbers(cuda.version)[:2] > numbers(host.driver):
            same_major = numbers(cuda.version)[:1] == numbers(host.driver)[:1]
            effect = "its PTX and newer driver calls fail" if same_major else "none of it runs"
            yield Finding(
                "driver",
                f"the driver supports CUDA up to {host.driver}, not {cuda.version}: {effect}",
                "update the driver, or let `rankpin env init` choose CUDA on this node",
            )


def _gpu_architecture(lock: Lock, host: Host) -> Iterator[Finding]:
    if host.gpus is None:
        return
    for gpu in host.gpus.architectures:
        variant = FACTS["vendors"][host.gpus.vendor]["variant"]
        missing: defaultdict[str, list[Package]] = defaultdict(list)
        for package in lock.needed_to_run:
            built = [value for value in package.variants.get(variant, ()) if value != "none"]
            if built and not any(runs_on(value, gpu) for value in built):
                missing[",".join(built)].append(package)
        for values, packages in missing.items():
            yield Finding(
                "gpu-architecture",
                f"the GPU is {label(gpu)}, but {variant}={values} in {_names(packages)}",
                f"set {variant}={gpu} in spack.yaml, and run {_RESOLVE}",
            )


def _hwloc_back_end(lock: Lock, host: Host) -> Iterator[Finding]:
    if host.gpus is None:
        return
    back_end = FACTS["vendors"][host.gpus.vendor]["hwloc"]
    for hwloc in _named(lock, "hwloc"):
        if not hwloc.has(back_end):
            yield Finding(
                "hwloc",
                f"{hwloc.software} lacks +{back_end}, so its lstopo cannot name this node's GPUs",
                f"require hwloc +{back_end} in spack.yaml, and run {_RESOLVE}",
            )


def _launcher(lock: Lock, host: Host) -> Iterator[Finding]:
    for mpi in _mpis(lock):
        if host.mpi and _launcher_is_settled(lock, mpi) and not _same_mpi(host.mpi, mpi.software):
            yield Finding(
                "mpi",
                f"mpi4py loads {mpi.software}, but the launcher on PATH is {host.mpi}'s, "
                "which may start every rank as a job of one",
                "load that MPI" if mpi.external else "run `spack install`, and activate again",
            )


def _why_launcher_is_unchecked(lock: Lock, host: Host) -> str | None:
    if not _named(lock, "py-mpi4py"):
        return None
    if not _mpis(lock):
        return "it is an external that names no MPI"
    if not all(_launcher_is_settled(lock, mpi) for mpi in _mpis(lock)):
        return "the environment brings its own mpiexec, so activate it first"
    return None if host.mpi else "there is no mpiexec of a known MPI on PATH"


def _mpis(lock: Lock) -> list[Package]:
    return [mpi for mpi4py in _named(lock, "py-mpi4py") for mpi in lock.providers(mpi4py, "mpi")]


def _launcher_is_settled(lock: Lock, mpi: Package) -> bool:
    """False if activation has yet to put the launcher that Spack builds first on PATH."""
    directory = active.active_directory()
    return mpi.external or (directory and directory.resolve()) == lock.path.parent.resolve()


def _same_mpi(one: Software, other: Software) -> bool:
    return one.name == other.name and numbers(one.version)[:2] == numbers(other.version)[:2]


def _age(lock: Lock, _: Host) -> Iterator[Finding]:
    manifest = lock.path.with_name("spack.yaml")
    if manifest.is_file() and (changes := list(staleness.changes(lock, manifest))):
        problem = f"the lock file is older than its manifest: {'; '.join(changes)}"
        yield Finding("stale", problem, "run `spack concretize --force`")


_CHECKS = (
    _age,
    _mixed_compilers,
    _gcc_runtimes,
    _libc,
    _cpu_target,
    _driver,
    _gpu_architecture,
    _hwloc_back_end,
    _launcher,
)


def _named(lock: Lock, *names: str) -> list[Package]:
    return [package for package in lock.needed_to_run if package.name in names]


def _group(
    packages: Iterable[Package], keys: Callable[[Package], Iterable[str]]
) -> dict[str, list[Package]]:
    groups = defaultdict(list)
    for package in packages:
        for key in keys(package):
            groups[key].append(package)
    return dict(groups)


def _names(packages: Iterable[Package]) -> str:
    return _shorten(sorted({package.name for package in packages}))


def _shorten(words: list[str]) -> str:
    rest = f" and {len(words) - _NAMED} more" if len(words) > _NAMED else ""
    return ", ".join(words[:_NAMED]) + rest
