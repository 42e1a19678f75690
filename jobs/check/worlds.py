"""Noticing that N ranks came up as N MPI worlds, which a wrong launcher does without a word."""

from rankpin.common import procfs
from rankpin.jobs.launchers.mpi import Mpi, mpi_of_libraries
from rankpin.mapper.binding.local_rank import ALONE, DEEPSPEED, MANUAL, SLURM, TORCHRUN
from rankpin.mapper.binding.observe import Observation


def should_share_a_world(seen: Observation) -> bool:
    without_mpi = (ALONE.name, MANUAL.name, TORCHRUN.name, DEEPSPEED.name)
    return (seen.ranks or 1) > 1 and seen.launcher not in without_mpi


def separate_worlds(seen: Observation, mpi: Mpi | None, evidence: str) -> str:
    fix = f"start it with {mpi.name}'s own launcher" if mpi else "use its MPI's own launcher"
    if seen.launcher == SLURM.name:
        fix = f"give srun --mpi={mpi.slurm_plugins[0] if mpi else 'pmix or --mpi=pmi2'}"
    return f"is not in one MPI world with the other ranks: {evidence}; {fix}"


def infer_lone_world(seen: Observation) -> str | None:
    """For a program that cannot be asked: does its MPI have any way to reach the launcher?"""
    libraries = procfs.libraries(seen.pid)
    mpi = mpi_of_libraries(libraries)
    if mpi is None or not should_share_a_world(seen):
        return None
    environ = procfs.environment(seen.pid)
    if any(variable in environ for variable in mpi.channels):
        return None
    # A PMI library finds its own way; PyTorch often loads an MPI that it never starts.
    if any(name.startswith((*mpi.pmi_libraries, "libtorch")) for name in libraries):
        return None
    return separate_worlds(seen, mpi, f"it loaded {mpi.name}, which this launch cannot start")
