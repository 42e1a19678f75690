"""Whether a lock's MPI suits the launcher on PATH, the GPUs and the fabric."""

from rankpin.envs import active
from rankpin.envs.checks.problem import RESOLVE, LockProblem, Outcomes
from rankpin.envs.compatibility import FACTS, Software, numbers
from rankpin.envs.host import Host
from rankpin.envs.lock import Lock, Package


def launcher(lock: Lock, host: Host) -> Outcomes:
    if host.cpu is None:
        return
    unchecked = "mpi4py was not checked against the launcher"
    for mpi4py in lock.named("py-mpi4py"):
        mpi = lock.mpi(mpi4py)
        if mpi is None:
            yield f"{unchecked}: it is an external that names no MPI"
        elif not mpi.external and not _is_active(lock):
            yield f"{unchecked}: the environment brings its own mpiexec, so activate it first"
        elif host.mpi is None:
            yield f"{unchecked}: there is no mpiexec of a known MPI on PATH"
        elif not _same_release(host.mpi, mpi.software):
            yield LockProblem(
                "mpi",
                f"mpi4py loads {mpi.software}, but the launcher on PATH is {host.mpi}'s, "
                "which may start every rank as a job of one",
                "load that MPI" if mpi.external else "run `spack install`, and activate again",
            )


def _is_active(lock: Lock) -> bool:
    directory = active.active_directory()
    return directory is not None and directory.resolve() == lock.path.parent.resolve()


def _same_release(one: Software, other: Software) -> bool:
    return one.name == other.name and numbers(one.version)[:2] == numbers(other.version)[:2]


def cuda_awareness(lock: Lock, _: Host) -> Outcomes:
    if not lock.named("cuda", *FACTS["bundles_cuda"]):
        return
    for mpi in lock.named(*FACTS["mpis"]):
        if "cuda" in mpi.variants and not mpi.has("cuda"):
            yield f"{mpi.software} is not CUDA-aware (~cuda), so it cannot take device pointers"


def transport(lock: Lock, host: Host) -> Outcomes:
    provider = FACTS["fabrics"].get(host.fabric, {}).get("provider")
    if provider is None:
        return
    for mpi in lock.named(*FACTS["mpis"]):
        if mpi.external:
            yield f"{mpi.software} is external, so its transport for {host.fabric} was not checked"
        elif not any(_offers(package, provider) for package in lock.loaded_with(mpi.hash)):
            yield LockProblem(
                "fabric",
                f"{mpi.software} has no transport for {host.fabric}, so it would use TCP",
                f"build it over libfabric fabrics={provider}, as `rankpin env init --build-mpi` "
                f"does, and run {RESOLVE}",
            )


def _offers(package: Package, provider: str) -> bool:
    """A site's own libfabric is taken to have the provider for the site's fabric."""
    if package.name != "libfabric":
        return False
    return package.external or provider in package.variants.get("fabrics", ())
