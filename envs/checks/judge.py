"""Every check, in the order of the report."""

from rankpin.envs.checks import gpus, mpi, staleness, toolchain
from rankpin.envs.checks.problem import LockProblem
from rankpin.envs.host import Host
from rankpin.envs.lock import Lock

_CHECKS = (
    staleness.age,
    toolchain.mixed_compilers,
    toolchain.gcc_runtimes,
    toolchain.libc,
    toolchain.cpu_target,
    gpus.driver,
    gpus.gpu_vendor,
    gpus.gpu_architecture,
    gpus.hwloc_back_end,
    mpi.launcher,
    mpi.cuda_awareness,
    mpi.transport,
)


def judge(lock: Lock, host: Host) -> tuple[list[LockProblem], list[str]]:
    """The problems and the notes, each once however many builds of a package share it."""
    outcomes = dict.fromkeys(outcome for check in _CHECKS for outcome in check(lock, host))
    problems = [outcome for outcome in outcomes if isinstance(outcome, LockProblem)]
    return problems, [outcome for outcome in outcomes if isinstance(outcome, str)]
