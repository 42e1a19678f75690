"""Whether a lock's compilers suit each other, and their code the node's CPU and libc."""

from collections import defaultdict

import archspec.cpu

from rankpin.common.formatting import listed
from rankpin.common.grouping import grouped
from rankpin.envs.checks.problem import RESOLVE, LockProblem, Outcomes, names
from rankpin.envs.compatibility import Software, numbers
from rankpin.envs.host import Host
from rankpin.envs.lock import Lock, Package, Target, reachable


def mixed_compilers(lock: Lock, _: Host) -> Outcomes:
    bootstrap = _bootstrap_compilers(lock)
    mixed: defaultdict[Software, list[Package]] = defaultdict(list)
    beneath: defaultdict[Software, list[Package]] = defaultdict(list)
    for packages in _used_together(lock):
        built = _by_compiler(packages)
        if len(built.keys() - bootstrap) > 1:
            for compiler in built.keys() - bootstrap:
                mixed[compiler] += built[compiler]
        elif len(built) > 1:
            for compiler in built.keys() & bootstrap:
                beneath[compiler] += built[compiler]
    if mixed:
        shares = "; ".join(f"{each} built {names(mixed[each])}" for each in sorted(mixed, key=str))
        fix = f"require one compiler for `c` and `cxx`, and run {RESOLVE}"
        yield LockProblem("compilers", f"compilers are mixed: {shares}", fix)
    for compiler in sorted(beneath, key=str):
        yield (
            f"{compiler} bootstraps another compiler, so it counts as no mixture; "
            f"it also built {names(beneath[compiler])}"
        )


def _used_together(lock: Lock) -> list[list[Package]]:
    """The whole stack, unless it holds several builds of a root to choose from, as centres' do."""
    roots = [lock.packages[key].name for key in set(lock.roots) if not lock.packages[key].is_tool]
    if len(set(roots)) == len(roots):
        return [lock.loaded_with(*lock.roots)]
    return [lock.loaded_with(root) for root in lock.roots]


def _bootstrap_compilers(lock: Lock) -> set[Software]:
    """Those behind another compiler in use. Before Spack 1.0 only its version names that one."""
    packages = lock.packages.values()
    in_use = {compiler.version for package in packages for compiler in package.compilers}
    return {
        builder
        for package in packages
        if package.is_compiler and package.software.version in in_use
        for builder in package.compilers
        if builder.version != package.software.version
    }


def _by_compiler(packages: list[Package]) -> dict[Software, list[Package]]:
    built = defaultdict(list)
    for package in packages:
        if not package.external:
            for compiler in package.compilers:
                built[compiler].append(package)
    return built


def gcc_runtimes(lock: Lock, _: Host) -> Outcomes:
    """A process loads one libstdc++, its topmost package's, which must serve all below it."""
    linkers = defaultdict(list)
    for package in lock.needed_to_run:
        for edge in package.edges:
            if "link" in edge.types:
                linkers[edge.hash].append(package.hash)
    for newer in lock.named("gcc-runtime"):
        above = [lock.packages[key] for key in reachable([newer.hash], linkers.__getitem__)]
        older = [
            package
            for package in above
            if (own := lock.gcc_runtime(package))
            and numbers(own.software.version) < numbers(newer.software.version)
        ]
        if older:
            yield LockProblem(
                "gcc-runtime",
                f"an older gcc-runtime is linked above {newer.software}, by {names(older)}",
                f"build them with gcc@{newer.software.version}, through {RESOLVE}",
            )


def libc(lock: Lock, host: Host) -> Outcomes:
    needs = dict.fromkeys(package.software for package in lock.named("glibc", "musl"))
    if host.libc is None:
        return
    if not needs:
        yield "the lock file names no libc, so that was not checked"
    for needed in needs:
        too_old = host.libc.version and numbers(host.libc.version) < numbers(needed.version)
        if host.libc.name != needed.name or too_old:
            problem = f"the packages need {needed}, but this node has {host.libc}"
            yield LockProblem("libc", problem, f"run {RESOLVE} on a node like this one")


def cpu_target(lock: Lock, host: Host) -> Outcomes:
    if host.cpu is None:
        yield "the CPU, libc and launcher can be checked only on the node itself"
        return
    built = [package for package in lock.needed_to_run if not package.external]
    for target, packages in grouped(built, lambda package: package.target).items():
        if target.name not in archspec.cpu.TARGETS and not target.features:
            yield f"archspec does not know the target {target.name}, so it was not checked"
        elif shortfall := _shortfall(host.cpu, target):
            yield LockProblem(
                "target",
                f"this CPU {shortfall}, so it cannot run the {target.name} code of "
                f"{names(packages)}",
                f"run {RESOLVE} on this node, or require a target that all your nodes have",
            )


def _shortfall(cpu: archspec.cpu.Microarchitecture, target: Target) -> str | None:
    """By features and not by ancestry, since one vendor's CPU can run code built for another's."""
    known = archspec.cpu.TARGETS.get(target.name)
    if known and known.family != cpu.family:
        return f"is {cpu.family}"
    needed = known.features if known else target.features
    missing = sorted(feature for feature in needed if feature not in cpu)
    return f"lacks {listed(missing, most=5)}" if missing else None
