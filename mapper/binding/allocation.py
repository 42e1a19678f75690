"""What a node's ranks were given between them, recovered by each rank on its own.

Ranks reach one plan without talking only if they start from the same CPUs and GPUs. Where the
launcher has already divided those, the division is undone; where it cannot be, the rank refuses.
"""

import os

from rankpin.common import procfs
from rankpin.common.cgroups import cpu_quota
from rankpin.common.errors import RankpinError
from rankpin.mapper.binding.apply import PLAN_VARIABLE
from rankpin.mapper.binding.local_rank import (
    HYDRA,
    OPEN_MPI,
    PALS,
    SLURM,
    TORCHRUN,
    LocalRank,
    find_local_rank,
)

GPU_LISTS = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
)

# With one of these set, the launcher cut each rank's CPUs out of its daemon's. Open MPI 5 and
# PALS bind by default and leave no sign of it, so their marks are always there.
_BINDING_MARKS = {
    OPEN_MPI: ("OMPI_MCA_orte_bound_at_launch", "PRTE_LAUNCHED"),
    HYDRA: ("HYDRA_USER_PROVIDED_BINDING", "I_MPI_PIN_MAPPING"),
    PALS: ("PALS_APID",),
}
# With one of these in a setting or on the launcher's command line, the user chose the CPUs.
_CHOSEN_CPUS = ("cpu-set", "cpu_set", "cpu-list", "cpu_list", "pe-list", "taskset", "numactl")
_CHOOSING_SETTINGS = ("OMPI_MCA_hwloc", "PRTE_MCA_hwloc", "PRTE_MCA_rmaps", "OMPI_COMMAND")


class Allocation:
    def __init__(
        self, cpus: set[int], own_cpus: set[int], gpu_binding: str, defaults: list[str]
    ) -> None:
        self.cpus = sorted(cpus)  # of all the node's ranks together
        self.own_cpus = sorted(own_cpus)  # those that the launcher kept for this rank alone
        self.mems = procfs.status(os.getpid(), "Mems_allowed_list")  # NUMA nodes, as in 0-3,8
        self.devices, self.confined = gpu_devices()
        # Empty if all ranks see the same GPUs. Otherwise srun assigned them, so that they are
        # "distinct" or perhaps "shared", or else a "wrapper" did.
        self.gpu_binding = gpu_binding
        self.defaults = defaults  # variables that the launcher set, and not the user
        self.quota = quota[0] if (quota := cpu_quota()) else None  # in CPUs
        self.opens_local_rank = False  # whether the program will open device LOCAL_RANK
        self.job_gpus: dict[str, str] = {}  # the GPU variables before a wrapper changed them


def find_allocation(local: LocalRank, environ: dict[str, str]) -> Allocation:
    """The allocation of the calling process, which is rank `local`."""
    if _is_bound(local, environ):  # so it differs from its siblings, and rightly
        return Allocation(procfs.affinity(0), set(), "", [])
    _refuse_shared_nesting(local)
    shared, own = _cpus(local, environ)
    found = Allocation(shared, own, _gpu_binding(local, environ), _defaults(local, environ))
    found.opens_local_rank = _opens_local_rank(local, environ)
    if found.gpu_binding == "wrapper":
        before = procfs.environment(local.daemon)
        found.job_gpus = {name: before[name] for name in GPU_LISTS if name in before}
    return found


def _is_bound(local: LocalRank, environ: dict[str, str]) -> bool:
    """As `Assignment.is_for`, but without importing json."""
    planned = environ.get(PLAN_VARIABLE, "")
    place = f'"launcher":"{local.launcher.name}","local_ranks":{local.size},'
    return local.size > 1 and place in planned and f'"rank":{local.index},' in planned


def gpu_devices() -> tuple[list[str], bool]:
    """The GPU device files that this process may use, and whether a cgroup denies it others."""
    files = []
    for folder, prefix in (("/dev", "nvidia"), ("/dev/dri", "renderD")):
        names = os.listdir(folder) if os.access(folder, os.R_OK) else []
        files += [f"{folder}/{name}" for name in names if name.removeprefix(prefix).isdigit()]
    allowed = sorted(file for file in files if os.access(file, os.R_OK))
    return allowed, len(allowed) < len(files)


def _cpus(local: LocalRank, environ: dict[str, str]) -> tuple[set[int], set[int]]:
    """Those of all the node's ranks, and those known to be this rank's alone."""
    mine = procfs.affinity(0)
    if masks := _slurm_masks(local, environ, mine):
        union = set().union(*masks)
        disjoint = sum(map(len, masks)) == len(union)
        return _whole_step(environ) or union, mine if disjoint else set()
    daemon = procfs.affinity(local.daemon) if local.daemon else set()
    if mine != daemon and _launcher_bound(local, environ):
        if not daemon and local.size > 1:
            raise _no_common_plan(local, "CPUs, and its daemon is outside this container")
        return daemon or mine, set()
    if mine != daemon and any(_diverge(mine, procfs.affinity(p)) for p in siblings(local, environ)):
        raise _no_common_plan(local, "CPUs")
    return mine, set()


def _opens_local_rank(local: LocalRank, environ: dict[str, str]) -> bool:
    """A PyTorch program does, whether its launcher or a wrapper sets the variable."""
    name = TORCHRUN.rank
    if local.launcher.rank == name:
        return True
    if not local.daemon or environ.get(name) != str(local.index):
        return False
    return name not in procfs.environment(local.daemon)


def _defaults(local: LocalRank, environ: dict[str, str]) -> list[str]:
    """torchrun leaves each rank one thread where the user did not say how many."""
    name = "OMP_NUM_THREADS"
    if local.launcher is not TORCHRUN or environ.get(name) != "1":
        return []
    before = procfs.environment(local.daemon)
    return [name] if before and name not in before else []


def _slurm_masks(local: LocalRank, environ: dict[str, str], mine: set[int]) -> list[set[int]]:
    """Each local rank's CPUs as srun set them; nothing if the list is stale or of another kind."""
    kind = environ.get("SLURM_CPU_BIND_TYPE", "")
    if local.launcher is not SLURM or not kind.startswith(("mask_cpu", "map_cpu")):
        return []
    items = environ.get("SLURM_CPU_BIND_LIST", "").split(",")
    try:
        listed = [_bits(int(i, 16)) if kind.startswith("mask") else {int(i, 0)} for i in items]
    except ValueError:
        return []
    masks = [listed[index % len(listed)] for index in range(local.size)]  # short lists wrap
    return masks if masks[local.index] == mine else []


def _bits(mask: int) -> set[int]:
    return {bit for bit, digit in enumerate(bin(mask)[:1:-1]) if digit == "1"}


def _whole_step(environ: dict[str, str]) -> set[int]:
    """All the CPUs that the kernel allows, if they are exactly as many as Slurm gave the step."""
    mine = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, range(max(os.sysconf("SC_NPROCESSORS_CONF"), max(mine) + 1)))
    except OSError:
        return set()
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, mine)
    return allowed if str(len(allowed)) == environ.get("SLURM_CPUS_ON_NODE") else set()


def _launcher_bound(local: LocalRank, environ: dict[str, str]) -> bool:
    if not any(mark in environ for mark in _BINDING_MARKS.get(local.launcher, ())):
        return False
    settings = [f"{k}={v}" for k, v in environ.items() if k.startswith(_CHOOSING_SETTINGS)]
    options = procfs.read(local.daemon, "cmdline").partition("rankpin")[0]
    asked = " ".join([*settings, options]).lower()
    return not any(word in asked for word in _CHOSEN_CPUS)


def _gpu_binding(local: LocalRank, environ: dict[str, str]) -> str:
    variable = next((name for name in GPU_LISTS if environ.get(name)), None)
    if variable is None or local.size == 1:
        return ""
    mine = set(environ[variable].split(","))
    if local.launcher is SLURM:
        binding = environ.get("SLURMD_TRES_BIND", "").partition("gpu:")[2]
        if binding and "none" not in binding:
            return "distinct" if "per_task" in binding else "shared"
        changed = environ.get("SLURM_GPUS_ON_NODE") != str(len(mine))
    else:
        changed = procfs.environment(local.daemon).get(variable) != environ[variable]
    if changed and len(mine) == 1:
        return "wrapper"  # it picked this rank's GPU, or the one that all share
    for sibling in siblings(local, environ) if changed else ():
        theirs = procfs.environment(sibling).get(variable, "")
        numbered = theirs[:1].isdigit() and environ[variable][0].isdigit()
        if numbered and _diverge(mine, set(theirs.split(","))):
            raise RankpinError(
                f"this node's ranks start with different values of {variable}, so they cannot"
                " reach one plan; leave it as the job has it, and rankpin will share the GPUs"
            )
    return ""


def siblings(local: LocalRank, environ: dict[str, str]) -> list[int]:
    """Processes of the other local ranks that have started so far."""
    if not local.daemon or local.size == 1:
        return []
    variable = local.launcher.rank
    return [
        pid
        for pid in procfs.descendants(local.daemon)
        if procfs.environment(pid).get(variable, environ[variable]) != environ[variable]
    ]


def _diverge(mine: "set[int] | set[str]", theirs: "set[int] | set[str]") -> bool:
    """A sibling that starts as this rank did has a part of the same set, or still has more."""
    return not (mine <= theirs or theirs <= mine)


def _no_common_plan(local: LocalRank, what: str) -> RankpinError:
    return RankpinError(
        f"this node's ranks were started on different {what}, so they cannot reach one plan;"
        f" {local.launcher.unbind}, and use no taskset or numactl before rankpin"
    )


def _refuse_shared_nesting(local: LocalRank) -> None:
    """Two launchers on one node, as from `srun -n 2 torchrun`, would each plan all of it."""
    around = procfs.environment(local.daemon)
    if PLAN_VARIABLE in around:
        return
    try:
        outer = find_local_rank(local.daemon, around)
    except RankpinError:
        return
    if outer.index == 0 or (outer.index, outer.size) == (local.index, local.size):
        return  # the second is a wrapper that only passes its own place on
    mine = procfs.affinity(local.daemon)
    if any(procfs.affinity(pid) >= mine for pid in siblings(outer, around)):
        raise RankpinError(
            f"{outer.launcher.name} started {outer.size} copies of {local.launcher.name} on the"
            " same CPUs, whose ranks would overlap; start one per node (--ntasks-per-node=1),"
            " or put `rankpin exec --` before it as well"
        )
