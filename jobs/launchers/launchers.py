"""Finding the launcher at hand, and wording the command that starts ranks with it."""

import functools
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rankpin.common import procfs
from rankpin.common.errors import RankpinError, unknown
from rankpin.common.programs import messages_of
from rankpin.jobs.launchers.mpi import Mpi

# -P keeps the working directory, which may hold anything, off the module path.
RANKPIN = (sys.executable, "-P", "-m", "rankpin.cli")


@dataclass(frozen=True)
class Layout:
    """`ranks` in all, spread as evenly as they go over `nodes`."""

    nodes: int
    ranks: int

    @property
    def ranks_per_node(self) -> int:
        return -(-self.ranks // self.nodes)


@dataclass(frozen=True)
class Command:
    """What to run, with the changes to the caller's variables that it needs (None unsets)."""

    argv: tuple[str, ...]
    changes: Mapping[str, str | None] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        # Under the C locale Python sets LC_CTYPE for itself, which no rank should inherit.
        original = procfs.environment("self") or os.environ
        merged = {**os.environ, "LC_CTYPE": original.get("LC_CTYPE"), **self.changes}
        return {name: value for name, value in merged.items() if value is not None}


@dataclass(frozen=True)
class Launcher:
    kind: str  # a key of KINDS
    path: str
    mpi: Mpi | None = None  # what the ranks will load, where that is known
    extra: tuple[str, ...] = ()  # the user's own arguments for it

    def command(
        self,
        layout: Layout,
        program: Sequence[str],
        placement: Sequence[str] | None = (),
    ) -> Command:
        """Start `program` through `rankpin exec PLACEMENT`, or unbound if `placement` is None."""
        flags = KINDS[self.kind].flags(self, layout)
        binder = () if placement is None else (*RANKPIN, "exec", *placement, "--")
        # Called by its full path, Open MPI puts its own folder first on the ranks' PATH.
        name = os.path.basename(self.path)
        launcher = name if shutil.which(name) == self.path else self.path
        return Command((launcher, *flags.argv, *self.extra, *binder, *program), flags.changes)


def _words(text: str, changes: Mapping[str, str | None] | None = None) -> Command:
    return Command(tuple(text.split()), changes or {})


# What srun would inherit from the job or an enclosing step, to shrink or divide the new one.
_SRUN_SETTINGS = (
    *("SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURMD_TRES_BIND"),
    *("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_GPUS_PER_TASK", "SLURM_TRES_PER_TASK"),
    *("SLURM_HINT", "SLURM_EXACT", "SLURM_NTASKS_PER_"),
)


def _srun(launcher: Launcher, layout: Layout) -> Command:
    flags = f"--nodes={layout.nodes} --ntasks={layout.ranks} --cpu-bind=none --kill-on-bad-exit=1"
    if layout.ranks % layout.nodes == 0:
        flags += f" --ntasks-per-node={layout.ranks_per_node}"
    if "SLURM_JOB_ID" in os.environ:
        # Without -c this gives the step all that the job has, however few tasks the job asked for.
        flags += " --whole --overcommit"
    if "SLURM_STEP_ID" in os.environ:
        flags += " --overlap"  # or it would wait for the CPUs of `srun --pty bash` for ever
    if plugin := slurm_mpi_plugin(launcher.path, launcher.mpi):
        flags += f" --mpi={plugin}"
    return _words(flags, {name: None for name in os.environ if name.startswith(_SRUN_SETTINGS)})


def _flux(_: Launcher, layout: Layout) -> Command:
    return _words(f"run -N{layout.nodes} -n{layout.ranks} --exclusive -o mpibind=off")


def _open_mpi(_: Launcher, layout: Layout) -> Command:
    mapping = f"ppr:{layout.ranks_per_node}:node:oversubscribe"
    # Containers and CI run as root, and whoever ran rankpin there has already chosen to.
    consent = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    flags = f"-n {layout.ranks} --map-by {mapping} --bind-to none"
    return _words(flags, consent if os.geteuid() == 0 else None)


def _hydra(_: Launcher, layout: Layout) -> Command:
    intel = {"I_MPI_PIN": "off", "I_MPI_JOB_RESPECT_PROCESS_PLACEMENT": "off"}
    flags = f"-n {layout.ranks} -ppn {layout.ranks_per_node}"
    return _words(flags, intel | {"HYDRA_BINDING": None})


def _pals(_: Launcher, layout: Layout) -> Command:
    return _words(f"-n {layout.ranks} --ppn {layout.ranks_per_node} --cpu-bind none")


@dataclass(frozen=True)
class Kind:
    flags: Callable[[Launcher, Layout], Command]
    programs: tuple[str, ...]
    inside: str = ""  # a scheduler's launcher is at hand where this variable is set
    banner: str = ""  # an MPI's launcher is told from its namesakes by what --version prints


_MPIEXEC = ("mpiexec", "mpirun")
KINDS = {
    "flux": Kind(_flux, ("flux",), inside="FLUX_URI"),
    "srun": Kind(_srun, ("srun",), inside="SLURM_JOB_ID"),
    "openmpi": Kind(_open_mpi, (*_MPIEXEC, "mpiexec.openmpi"), banner="Open ?(MPI|RTE)|Spectrum"),
    "hydra": Kind(_hydra, (*_MPIEXEC, "mpiexec.hydra"), banner=r"HYDRA|Intel\(R\) MPI"),
    "pals": Kind(_pals, _MPIEXEC, banner=r"^mpi(exec|run) version \d"),
}
# Variables that hand an MPI's launcher more nodes than the one that it runs on.
_HOST_LISTS = (
    *("SLURM_JOB_ID", "PBS_NODEFILE", "LSB_HOSTS", "LSB_MCPU_HOSTS", "PE_HOSTFILE"),
    *("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE", "OMPI_MCA_orte_default_hostfile"),
)


def find_launcher(mpi: Mpi | None = None, kind: str | None = None, nodes: int = 1) -> Launcher:
    """The scheduler's launcher inside an allocation, else the first that belongs to `mpi`.

    Several `nodes` with no allocation or host list can only come from Slurm, so it is asked.
    """
    if kind is not None and kind not in KINDS:
        raise RankpinError(unknown("launcher", kind, KINDS))
    schedulers = [name for name, each in KINDS.items() if os.environ.get(each.inside)]
    if nodes > 1 and not _has_hosts():
        schedulers.append("srun")
    own = mpi.launchers if mpi else [name for name, each in KINDS.items() if each.banner]
    for wanted in [[kind]] if kind else [*([name] for name in schedulers), own]:
        for found, path in _installed(wanted):
            return Launcher(found, path, mpi)
    if kind:
        raise RankpinError(f"the launcher {kind} is not on PATH; load its module or choose another")
    raise RankpinError(
        f"found no launcher{f' for {mpi.name}' if mpi else ''}: load an MPI module, start inside"
        " a Slurm or Flux allocation, or `pip install mpich`"
    )


def nodes_at_hand(launcher: Launcher) -> int | None:
    """How many nodes `launcher` can reach from here, or None if only it can tell."""
    if launcher.kind != "flux" and os.environ.get("SLURM_JOB_NUM_NODES", "").isdecimal():
        return int(os.environ["SLURM_JOB_NUM_NODES"])
    return None if KINDS[launcher.kind].inside or _has_hosts() else 1


def _has_hosts() -> bool:
    return any(name in os.environ for name in _HOST_LISTS)


@functools.cache
def slurm_mpi_plugins(srun: str) -> list[str]:
    """What `srun --mpi` accepts here."""
    return re.findall(r"^(?:srun:)?\s+(\w+)$", messages_of([srun, "--mpi=list"]), re.MULTILINE)


def slurm_mpi_plugin(srun: str, mpi: Mpi | None) -> str | None:
    """The `--mpi` that starts `mpi` here, or None to leave the choice to the user and the site."""
    if mpi is None or "SLURM_MPI_TYPE" in os.environ:
        return None
    offered = slurm_mpi_plugins(srun)
    return next((plugin for plugin in mpi.slurm_plugins if plugin in offered), None)


@functools.cache
def _version_banner(program: str) -> str:
    return messages_of([program, "--version"])


def _installed(kinds: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Launchers of these kinds, as mpi4py looks for a library: beside Python, then along PATH."""
    programs = dict.fromkeys(program for kind in kinds for program in KINDS[kind].programs)
    beside_python = [os.path.dirname(sys.executable)] if sys.prefix != "/usr" else []
    for folder in [*beside_python, *os.get_exec_path()]:
        for path in filter(None, (shutil.which(program, path=folder) for program in programs)):
            for kind in kinds:
                banner = KINDS[kind].banner
                if not banner or re.search(banner, _version_banner(path)):
                    yield kind, path
