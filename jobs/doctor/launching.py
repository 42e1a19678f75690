"""Slurm and MPI, and whether they fit each other."""

import re
import shutil
from collections.abc import Iterator

from rankpin.common.errors import RankpinError
from rankpin.common.programs import messages_of
from rankpin.jobs.doctor.diagnosis import Diagnosis, installed
from rankpin.jobs.launchers.mpi import mpi4py_banner, mpi_of_mpi4py
from rankpin.jobs.launchers.registry import find_launcher
from rankpin.jobs.launchers.srun import mpi_plugins

_SETTINGS = ("TaskPlugin", "SelectType", "GresTypes", "ConstrainCores", "ConstrainDevices")
# These releases do not pass sbatch's -c on to srun.
_DROPS_CPUS_PER_TASK = ("22.05", "23.02")


def examine_slurm() -> Iterator[Diagnosis]:
    srun = shutil.which("srun")
    if srun is None:
        yield Diagnosis("Slurm", "absent", "srun is not on PATH")
        return
    answer = messages_of(["scontrol", "show", "config"])
    config = dict(re.findall(r"^(\w+) += (.*)$", answer, re.MULTILINE))
    if "SLURM_VERSION" not in config:
        said = answer.rpartition("\n")[2] or "no answer"
        fix = "run on a node of the cluster, or set SLURM_CONF"
        yield Diagnosis("Slurm", "warning", f"installed, but no cluster answers ({said})", fix)
        return
    version = config["SLURM_VERSION"]
    if version.startswith(_DROPS_CPUS_PER_TASK):
        detail = f"{version}, whose srun does not inherit sbatch's -c"
        yield Diagnosis("Slurm", "warning", detail, "repeat -c on srun, as `rankpin script` does")
    else:
        yield Diagnosis("Slurm", "ok", version)
    yield _task_plugins(config)
    yield _mpi_plugins(srun, config.get("MpiDefault", "none"))


def _task_plugins(config: dict[str, str]) -> Diagnosis:
    detail = ", ".join(f"{name}={config[name]}" for name in _SETTINGS if name in config)
    if "affinity" in config.get("TaskPlugin", "") or config.get("ConstrainCores") == "yes":
        return Diagnosis("Slurm plugins", "ok", detail)
    fix = "jobs are not told their CPUs: use --exclusive, or ask for task/affinity to be enabled"
    return Diagnosis("Slurm plugins", "warning", detail, fix)


def _mpi_plugins(srun: str, default: str) -> Diagnosis:
    offered = mpi_plugins(srun)
    detail = f"{', '.join(offered)} (default {default})"
    mpi = mpi_of_mpi4py()
    fitting = [plugin for plugin in mpi.slurm_plugins if plugin in offered] if mpi else []
    if mpi is None or default.partition("_v")[0] in fitting[:1]:
        return Diagnosis("srun --mpi", "ok", detail)
    if fitting:
        fix = f"give srun --mpi={fitting[0]} for {mpi.name}; `rankpin run` and `script` do"
        return Diagnosis("srun --mpi", "warning", detail, fix)
    fix = f"{mpi.name} needs {mpi.slurm_plugins[0]}: use its mpiexec inside the allocation"
    return Diagnosis("srun --mpi", "problem", detail, fix)


def examine_mpi() -> Iterator[Diagnosis]:
    version = installed("mpi4py")
    banner = " ".join(mpi4py_banner().partition("\n")[0].partition(", ")[0].split())
    if banner:
        yield Diagnosis("MPI", "ok", f"mpi4py {version} on {banner}")
    elif version:
        fix = "load an MPI module, set MPI4PY_LIBMPI to its library, or `pip install mpich`"
        yield Diagnosis("MPI", "problem", f"mpi4py {version} cannot load an MPI library", fix)
    else:
        yield Diagnosis("MPI", "absent", "no mpi4py", "for sweeps: pip install 'rankpin[mpi]'")
    try:
        launcher = find_launcher(mpi_of_mpi4py())
    except RankpinError as error:
        detail, _, fix = str(error).partition(": ")
        yield Diagnosis("Launcher", "warning" if banner else "absent", detail, fix)
    else:
        yield Diagnosis("Launcher", "ok", f"{launcher.kind}: {launcher.path}")
