"""From what a user asked of `rankpin script` to a job that Slurm and the binding agree on."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rankpin.common.errors import RankpinError, unknown
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.launchers import pyxis, srun
from rankpin.jobs.launchers.mpi import mpi_of_programs
from rankpin.jobs.shape import JobShape, plan_for
from rankpin.jobs.slurm import queue, script
from rankpin.jobs.slurm.batch import Job, extra_options
from rankpin.jobs.slurm.options import GPU_BINDINGS, PER_TASK_GPUS, gpu_count
from rankpin.jobs.traffic.recording import Recording
from rankpin.mapper.node import Node
from rankpin.mapper.ordering.rank_order import RankOrder
from rankpin.mapper.placement import Plan
from rankpin.mapper.request import Request

_ISOLATES = "it hides each rank's GPU from its peers, breaking CUDA IPC; use --gpus-per-node"
_OWN_COUNTS = "the binding depends on it; use -N, -n, --ranks-per-node or -c"
# Extra directives that would undo the script.
_REFUSED = {
    **dict.fromkeys(PER_TASK_GPUS + GPU_BINDINGS, _ISOLATES),
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node", "cpus-per-task"), _OWN_COUNTS),
}
_REFUSED_ON_SRUN = _REFUSED | dict.fromkeys(("cpu-bind", "mem-bind"), "rankpin does the binding")


@dataclass(frozen=True)
class ScriptSpec:
    """`job` holds all but the counts of nodes and ranks, which may be left to be worked out."""

    job: Job
    args: ExecArgs
    node: Node | None  # a compute node, where one is known
    nodes: int | None = None
    ranks: int | None = None
    ranks_per_node: int | None = None
    mpi: str | None = None
    native: bool = False
    launcher_args: tuple[str, ...] = ()  # the user's own, for srun
    bound: bool = True
    order: RankOrder | None = None
    recording: Recording | None = None


@dataclass(frozen=True)
class Script:
    text: str
    notes: tuple[str, ...]


def compose(spec: ScriptSpec) -> Script:
    _refuse_conflicts(spec)
    args, node = spec.args, spec.node
    shape = JobShape.for_request(
        args.request,
        spec.nodes,
        spec.ranks,
        spec.ranks_per_node,
        lambda: _default_ranks(spec),
        spec.order,
    )
    planned = plan_for(node, args.request, shape.ranks_per_node) if node else None
    job = replace(
        spec.job if spec.job.exclusive else _sized_for_sharing(spec.job, _requests(args, shape)),
        nodes=shape.nodes,
        # Given both, Slurm may start more ranks than --ntasks says.
        ranks=None if shape.is_even else shape.ranks,
        ranks_per_node=shape.ranks_per_node if shape.is_even else None,
        gpus_per_node=_gpus_per_node(spec, shape, planned),
    )
    mpi = spec.mpi or _mpi_plugin(args)
    flags = [*([f"--mpi={mpi}"] if mpi else []), *spec.launcher_args]
    step = script.Step(flags, shape, spec.recording)
    if not spec.bound:
        text = script.unbound(job, args, step)
    elif spec.native and node and planned:
        text = script.native(job, node, planned, args, step)
    else:
        text = script.through_exec(job, args, step)
    return Script(text, (*(planned.notes if planned else ()), *_notes(spec, shape, mpi)))


def submit(spec: ScriptSpec, text: str) -> str:
    """Queue the script, unless it is sure to fail once its turn has come."""
    offered = srun.mpi_plugins("srun") if spec.mpi else []
    if spec.mpi and offered and spec.mpi.partition("_v")[0] not in offered:
        raise RankpinError(unknown("MPI plugin", spec.mpi, offered))
    folder = os.path.dirname(spec.job.output or "")
    moved = "chdir" in extra_options(spec.job) and not os.path.isabs(folder)
    if folder and "%" not in folder and not moved and not os.path.isdir(folder):
        raise RankpinError(f"Slurm would not create the folder {folder!r} of --output; make it")
    return queue.submit(text)


def name_after(program: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", os.path.basename(program))[:64] or "rankpin"


def _refuse_conflicts(spec: ScriptSpec) -> None:
    extra = extra_options(spec.job)
    if spec.job.exclusive and extra.get("exclusive") in ("user", "mcs"):
        raise RankpinError(f"--exclusive={extra['exclusive']} shares nodes; add --shared and -c")
    for name, value in extra.items():
        if name in _REFUSED and not value.endswith("none"):
            raise RankpinError(f"leave out the directive --{name}: {_REFUSED[name]}")
    options, end = srun.SrunDialect.grammar.parse(spec.launcher_args)
    if end < len(spec.launcher_args):
        stray = spec.launcher_args[end]
        raise RankpinError(f"--launcher-arg {stray!r} is no option of srun's; write --NAME=VALUE")
    for option in options:
        if option.name in _REFUSED_ON_SRUN and not option.value.endswith("none"):
            raise RankpinError(f"leave out srun's --{option.name}: {_REFUSED_ON_SRUN[option.name]}")
    if spec.mpi is not None and not re.fullmatch(r"\w+", spec.mpi):
        raise RankpinError(f"--mpi {spec.mpi!r} names no plugin; `srun --mpi=list` shows them")
    if spec.order and not spec.job.exclusive and spec.order.ranks % len(spec.order.nodes):
        raise RankpinError("a rank order with unequal nodes needs whole nodes; drop --shared")
    if (
        spec.recording
        and script.is_array(spec.job)
        and script.TASK_ID not in str(spec.recording.file)
    ):
        raise RankpinError(
            "each task of an array needs a recording of its own; put {task} in its name"
        )
    if spec.native and not spec.job.exclusive:
        raise RankpinError("the masks of --native need whole nodes; drop --native or --shared")
    if spec.native and spec.args.strict:
        raise RankpinError("--strict is for `rankpin exec`, which --native leaves out; drop one")
    if spec.native and spec.args.request.mps:
        raise RankpinError("--mps is run by `rankpin exec`, which --native leaves out; drop one")
    if not all(program[0] for program in spec.args.programs):
        raise RankpinError("the program's name is empty; give one after --")


def _default_ranks(spec: ScriptSpec) -> int:
    """On each node."""
    if gpus := _gpus_asked(spec):
        return max(1, gpus // (spec.args.request.gpus_per_rank or 1))
    return len(plan_for(spec.node, spec.args.request, None).ranks) if spec.node else 1


def _requests(args: ExecArgs, shape: JobShape) -> list[Request]:
    """The options of each rank of the fullest node."""
    return [args.request.of_rank(rank) for rank in range(shape.ranks_per_node)]


def _sized_for_sharing(job: Job, requests: list[Request]) -> Job:
    if any(request.cores_per_rank is None for request in requests):
        raise RankpinError("on a shared node a job must say what it needs; give -c CORES")
    # Slurm gives all tasks as many, so unlike groups get their mean.
    cores = -(-sum(request.cores_per_rank or 0 for request in requests) // len(requests))
    # Slurm's CPUs are hardware threads, so this makes -c count whole cores on any node.
    threads = max(request.smt or 1 for request in requests)
    extra = (f"--threads-per-core={threads}", *job.directives)
    return replace(job, cpus_per_rank=cores * threads, directives=extra)


def _gpus_per_node(spec: ScriptSpec, shape: JobShape, planned: Plan | None) -> str | None:
    """Even a whole node's GPUs must be asked for."""
    asked, requests = spec.job.gpus_per_node, _requests(spec.args, shape)
    on_node = len(spec.node.gpus) if spec.node else 0
    used = bool(planned and any(rank.gpus for rank in planned.ranks))
    cards = len({gpu.pci for gpu in spec.node.gpus}) if spec.node else 0
    if spec.native and used and 0 < _gpus_asked(spec) < cards:
        raise RankpinError(
            f"the table of --native numbers all {on_node} GPUs, so the job must hold them all;"
            " ask for no fewer, and choose among them with --gpus"
        )
    if asked is not None:
        return asked if _gpus_asked(spec) else None
    extra = extra_options(spec.job)
    by_gres = "gpu" in extra.get("gres", "")
    if by_gres or extra.keys() & {"gpus", "gpus-per-node", "gpus-per-socket"}:
        return None
    if used and spec.job.exclusive:
        return str(on_node)
    if spec.args.request.gpus and not spec.node:
        raise RankpinError("--gpus lists which GPUs to use; say how many with --gpus-per-node")
    counted = sum(request.gpus_per_rank or 0 for request in requests)
    uncounted = sum(request.gpus_per_rank is None for request in requests)
    count = min(counted + uncounted, on_node) if used else counted
    return str(count) if count else None


def _gpus_asked(spec: ScriptSpec) -> int:
    """On each node, by the flag or by a directive; 0 if neither says."""
    extra = extra_options(spec.job)
    gres = [each for each in extra.get("gres", "").split(",") if each.startswith("gpu")]
    per_node = extra.get("gpus-per-node") or spec.job.gpus_per_node or ",".join(gres)
    return gpu_count(per_node) or (gpu_count(extra.get("gpus")) or 0) // (spec.nodes or 1)


def _mpi_plugin(args: ExecArgs) -> str | None:
    """What starts the program's MPI under this Slurm; under an unknown one, its first choice."""
    mpi = mpi_of_programs(args.programs)
    if mpi and not (shutil.which("srun") and srun.mpi_plugins("srun")):
        return mpi.slurm_plugins[0]
    return srun.mpi_plugin("srun", mpi)


def _notes(spec: ScriptSpec, shape: JobShape, mpi: str | None) -> Iterator[str]:
    if spec.native and not shape.is_even:
        yield (
            f"every node has the masks of {shape.ranks_per_node} ranks, so nodes with fewer leave"
            " some idle; without --native they would not"
        )
    if spec.native and spec.node and not spec.node.gpus and _gpus_asked(spec):
        yield "the node has no GPUs, so the table chooses none; give a GPU node with --topology"
    program = spec.args.programs[0][0]
    has_task_id = any(script.TASK_ID in word for each in spec.args.programs for word in each)
    if has_task_id and not script.is_array(spec.job):
        yield f"{script.TASK_ID} stays as it is, since the job is no array; add --array"
    if not spec.native and pyxis.in_container(spec.launcher_args, extra_options(spec.job)):
        yield (
            "pyxis starts `rankpin exec` inside the image, with this installation mounted; if its"
            " Python cannot run there, use --native"
        )
    loads = spec.job.modules or spec.job.spack_environment
    if mpi and not spec.mpi and loads and "/" not in program:
        yield (
            f"--mpi={mpi} suits the {program!r} that is on PATH now; if the job loads"
            " another, give --mpi"
        )
    if mpi is None and shape.ranks > 1 and "SLURM_MPI_TYPE" not in os.environ:
        yield (
            f"found no MPI plugin for {program!r}, so srun will use the site's"
            " default; if ranks start as separate MPI worlds, give --mpi"
        )
