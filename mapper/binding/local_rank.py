"""Which of its node's ranks a process is, as the innermost launcher tells it."""

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.mapper.binding import reordered


class LauncherEnv:
    """The variables that one launcher gives its ranks."""

    def __init__(
        self,
        name: str,
        *,
        local: tuple[str, str],
        world: tuple[str, str] = ("", ""),
        daemons: tuple[str, ...] = (),
        unbind: str = "remove the binding",
    ) -> None:
        self.name = name
        self.rank, self.size = local
        self.world_rank, self.world_size = world
        self.daemons = daemons  # names of the process that starts the ranks on a node
        self.unbind = unbind  # how to stop it from binding them


MANUAL = LauncherEnv("manual", local=("RANKPIN_LOCAL_RANK", "RANKPIN_LOCAL_SIZE"))
TORCHRUN = LauncherEnv(
    "torchrun",
    local=("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    world=("RANK", "WORLD_SIZE"),
    daemons=("torchrun", "pt_elastic"),
    unbind="drop torchrun's --numa-binding",
)
DEEPSPEED = LauncherEnv(
    "DeepSpeed", local=("LOCAL_RANK", "LOCAL_SIZE"), world=("RANK", "WORLD_SIZE")
)
OPEN_MPI = LauncherEnv(
    "Open MPI",
    local=("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    world=("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    daemons=("mpirun", "mpiexec", "orterun", "orted", "prte"),
    unbind="give mpirun --bind-to none",
)
HYDRA = LauncherEnv(
    "Hydra",
    local=("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    world=("PMI_RANK", "PMI_SIZE"),
    daemons=("hydra_pmi_proxy",),
    unbind="drop mpiexec's -bind-to, or set I_MPI_PIN=off for Intel MPI",
)
MPIRUN_RSH = LauncherEnv(
    "mpirun_rsh",
    local=("MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    world=("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    daemons=("mpispawn",),
)
PALS = LauncherEnv(
    "PALS",
    local=("PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"),
    world=("PALS_RANKID", "PMI_SIZE"),
    daemons=("palsd",),
    unbind="give mpiexec --cpu-bind none",
)
JSRUN = LauncherEnv(
    "jsrun",
    local=("JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"),
    world=("JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    daemons=("jsmd",),
    unbind="give jsrun one resource set per node and --bind none",
)
FLUX = LauncherEnv(
    "Flux",
    local=("FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE"),
    world=("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    daemons=("flux-shell",),
    unbind="drop flux run's -o cpu-affinity=per-task, and add -o mpibind=off where it is installed",
)
SLURM = LauncherEnv(
    "Slurm",
    local=("SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"),
    world=("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    daemons=("slurmstepd",),
    unbind="give srun --cpu-bind=none",
)
ALONE = LauncherEnv("none", local=("", ""))
SLOTS = LauncherEnv("slots", local=("", ""))  # a task of `rankpin exec --slots`

# Innermost first, as they usually nest. The order decides only where the process tree cannot.
LAUNCHER_ENVS = (MANUAL, TORCHRUN, DEEPSPEED, OPEN_MPI, HYDRA, MPIRUN_RSH, PALS, JSRUN, FLUX, SLURM)
_SHELLS = ("/sh", "/bash", "/dash", "/zsh")


class LocalRank:
    """Rank `index` of the `size` that process `daemon` (0 if out of sight) started on this node."""

    def __init__(self, launcher: LauncherEnv, index: int, size: int, daemon: int) -> None:
        self.launcher = launcher
        self.index = index
        self.size = size
        self.daemon = daemon


def find_local_rank(pid: int, environ: dict[str, str]) -> LocalRank:
    """The place of process `pid`, whose variables are `environ`. With no launcher it is alone."""
    launcher, daemon = find_launcher(pid, environ)
    if launcher is ALONE:
        _refuse_rank_without_size(environ)
        return LocalRank(ALONE, 0, 1, 0)
    world = environ.get(launcher.world_rank, ""), environ.get(launcher.world_size, "")
    if place := reordered.place_in_table(
        environ.get(reordered.VARIABLE, ""), launcher.name, *world
    ):
        return LocalRank(launcher, *place, daemon)
    index = _number(environ, launcher.rank)
    size = _SIZE_READERS.get(launcher, _plain_size)(launcher, environ)
    if index >= size:
        raise RankpinError(
            f"{launcher.rank}={index} does not fit the {size} ranks that {launcher.size} gives"
            f" this node; unset the stale one, or set {MANUAL.rank} and {MANUAL.size}"
        )
    if launcher.rank == TORCHRUN.rank and (outer := _passed_on(index, size, daemon)):
        return outer
    if launcher is TORCHRUN and index == 0:
        index = _behind_virtual_rank(size, environ)
    elif launcher is HYDRA and daemon and environ.get(HYDRA.world_size, str(size)) != str(size):
        from rankpin.mapper.binding.hydra_proxies import across_proxies

        index, size = across_proxies(index, size, daemon, environ)
    return LocalRank(launcher, index, size, daemon)


def find_launcher(pid: int, environ: dict[str, str]) -> tuple[LauncherEnv, int]:
    """The innermost launcher and its daemon: the nearest ancestor that is not of the same rank."""
    present = [env for env in LAUNCHER_ENVS if environ.get(env.rank) and environ.get(env.size)]
    if not present:
        return ALONE, 0
    while pid := procfs.parent(pid):
        inherited = procfs.environment(pid)
        if introduced := [env for env in present if inherited.get(env.rank) != environ[env.rank]]:
            name = procfs.name(pid)
            named = [env for env in introduced if env is MANUAL or name.startswith(env.daemons)]
            # torchrun and DeepSpeed share a rank variable, and either size may be inherited.
            sized = [env for env in introduced if inherited.get(env.size) != environ[env.size]]
            return (named or sized or introduced)[0], pid
    return present[0], 0


def _passed_on(index: int, size: int, daemon: int) -> LocalRank | None:
    """The real place, where `daemon` is only a rank's shell that copied it for PyTorch."""
    if size == 1 or not procfs.executable(daemon).endswith(_SHELLS):
        return None
    try:
        outer = find_local_rank(daemon, procfs.environment(daemon))
    except RankpinError:
        return None
    return outer if (outer.index, outer.size) == (index, size) else None


def _behind_virtual_rank(size: int, environ: dict[str, str]) -> int:
    """With --virtual-local-rank, torchrun tells every worker that it is local rank 0."""
    # A worker's log folder is named after its real local rank.
    folder = environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition("/")[0].rpartition("/")[2]
    if folder.isdecimal():
        return int(folder) if int(folder) < size else 0
    # Without logs, the world rank tells, as long as all nodes have as many workers.
    rank, world = (environ.get(name, "") for name in (TORCHRUN.world_rank, TORCHRUN.world_size))
    uniform = rank.isdecimal() and world.isdecimal() and int(world) % size == 0
    has_own_gpu = "," not in environ.get("CUDA_VISIBLE_DEVICES", ",")
    return int(rank) % size if uniform and has_own_gpu else 0


def _refuse_rank_without_size(environ: dict[str, str]) -> None:
    # A batch shell is task 0 of no step, and people export LOCAL_RANK=0 to run a script alone.
    for launcher in LAUNCHER_ENVS:
        if environ.get(launcher.rank, "0") not in ("0", "-1", ""):
            raise RankpinError(
                f"{launcher.rank} is set but {launcher.size} is not, so the number of ranks on"
                f" this node is unknown; set {MANUAL.rank} and {MANUAL.size}"
            )


def _number(environ: dict[str, str], variable: str) -> int:
    text = environ.get(variable, "").strip()
    if not (text.isdecimal() and len(text) < 10):
        raise RankpinError(f"{variable} should be a whole number, not {text!r}")
    return int(text)


def _plain_size(launcher: LauncherEnv, environ: dict[str, str]) -> int:
    return _number(environ, launcher.size)


def _slurm_size(launcher: LauncherEnv, environ: dict[str, str]) -> int:
    """This node's entry in a list such as `2(x3),1`, which means 2,2,2,1."""
    counts = environ[launcher.size]
    node = _number({"SLURM_NODEID": "0"} | environ, "SLURM_NODEID")
    passed = 0
    for run in counts.split(","):
        count, _, repeats = run.removesuffix(")").partition("(x")
        if not (count + repeats).isdecimal() or not count:
            break
        passed += int(repeats or 1)
        if node < passed:
            return int(count)
    raise RankpinError(
        f"{launcher.size}={counts} has no count for SLURM_NODEID={node};"
        f" set {MANUAL.rank} and {MANUAL.size}"
    )


def _flux_size(launcher: LauncherEnv, environ: dict[str, str]) -> int:
    """Flux exports no local size, so on several nodes the job's task map is asked for it."""
    tasks = _number(environ, launcher.size)
    if environ.get("FLUX_JOB_NNODES") == "1":
        return tasks
    node = _flux_taskmap(f"--nodeid={_number(environ, launcher.world_rank)}", environ)
    return _flux_taskmap(f"--ntasks={node}", environ)


def _flux_taskmap(query: str, environ: dict[str, str]) -> int:
    import subprocess

    argv = ["flux", "job", "taskmap", query, environ.get("FLUX_JOB_ID", "")]
    try:
        return int(subprocess.check_output(argv, env=environ, stdin=subprocess.DEVNULL, timeout=60))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise RankpinError(
            f"Flux did not say how many ranks this node has ({error});"
            f" set {MANUAL.rank} and {MANUAL.size}"
        ) from error


_SIZE_READERS = {SLURM: _slurm_size, FLUX: _flux_size}
