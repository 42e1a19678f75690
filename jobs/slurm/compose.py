"""From what a user asked of `rankpin script` to a job that Slurm and the binding agree on."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rankpin.common.errors import RankpinError, unknown
from rankpin.jobs.exec.cold import Call
from rankpin.jobs.launchers.launchers import Layout, slurm_mpi_plugin, slurm_mpi_plugins
from rankpin.jobs.launchers.mpi import mpi_of_program
from rankpin.jobs.run import choose_layout
from rankpin.jobs.slurm import queue, script
from rankpin.jobs.slurm.batch import Job, extra_options
from rankpin.jobs.slurm.options import GPU_BINDINGS, PER_TASK_GPUS, gpu_count
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan
from rankpin.mapper.planner.planning import plan

_ISOLATES = "it hides each rank's GPU from its peers, breaking CUDA IPC; use --gpus-per-node"
_OWN_COUNTS = "the binding depends on it; use -N, -n, --ranks-per-node or -c"
# Extra directives that would undo the script.
_REFUSED = {
    **dict.fromkeys(PER_TASK_GPUS + GPU_BINDINGS, _ISOLATES),
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node", "cpus-per-task"), _OWN_COUNTS),
}


@dataclass(frozen=True)
class Order:
    """`job` holds all but the counts of nodes and ranks, which may be left to be worked out."""

    job: Job
    call: Call
    node: Node | None  # a compute node, where one is known
    nodes: int | None = None
    ranks: int | None = None
    ranks_per_node: int | None = None
    mpi: str | None = None
    native: bool = False


@dataclass(frozen=True)
class Script:
    text: str
    notes: tuple[str, ...]


def compose(order: Order) -> Script:
    _refuse_conflicts(order)
    call, node = order.call, order.node
    layout = _layout(order)
    planned = _plan(call, node, layout.ranks_per_node) if node else None
    even = layout.ranks % layout.nodes == 0
    job = replace(
        order.job if order.job.exclusive else _sized_for_sharing(order.job, call),
        nodes=layout.nodes,
        # Given both, Slurm may start more ranks than --ntasks says.
        ranks=None if even else layout.ranks,
        ranks_per_node=layout.ranks_per_node if even else None,
        gpus_per_node=_gpus_per_node(order, layout, planned),
    )
    mpi = order.mpi or _mpi_plugin(call.program[0])
    if order.native and node and planned:
        text = script.native(job, node, planned, call.program, mpi)
    else:
        text = script.through_exec(job, call.options, call.program, mpi)
    return Script(text, (*(planned.notes if planned else ()), *_notes(order, layout, mpi)))


def submit(order: Order, text: str) -> str:
    """Queue the script, unless it is sure to fail once its turn has come."""
    offered = slurm_mpi_plugins("srun") if order.mpi else []
    if order.mpi and offered and order.mpi.partition("_v")[0] not in offered:
        raise RankpinError(unknown("MPI plugin", order.mpi, offered))
    folder = os.path.dirname(order.job.output or "")
    moved = "chdir" in extra_options(order.job) and not os.path.isabs(folder)
    if folder and "%" not in folder and not moved and not os.path.isdir(folder):
        raise RankpinError(f"Slurm would not create the folder {folder!r} of --output; make it")
    return queue.submit(text)


def name_after(program: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", os.path.basename(program))[:64] or "rankpin"


def _refuse_conflicts(order: Order) -> None:
    extra = extra_options(order.job)
    if order.job.exclusive and extra.get("exclusive") in ("user", "mcs"):
        raise RankpinError(f"--exclusive={extra['exclusive']} shares nodes; add --shared and -c")
    for name, value in extra.items():
        if name in _REFUSED and not value.endswith("none"):
            raise RankpinError(f"leave out the directive --{name}: {_REFUSED[name]}")
    if order.mpi is not None and not re.fullmatch(r"\w+", order.mpi):
        raise RankpinError(f"--mpi {order.mpi!r} names no plugin; `srun --mpi=list` shows them")
    if order.native and not order.job.exclusive:
        raise RankpinError("the masks of --native need whole nodes; drop --native or --shared")
    if order.native and order.call.strict:
        raise RankpinError("--strict is for `rankpin exec`, which --native leaves out; drop one")
    if not order.call.program[0]:
        raise RankpinError("the program's name is empty; give one after --")


def _layout(order: Order) -> Layout:
    per_node = order.ranks_per_node
    if order.ranks is None and per_node is None:
        each = order.call.request.gpus_per_rank or 1
        if gpus := _gpus_asked(order):
            per_node = max(1, gpus // each)
        else:
            per_node = len(_plan(order.call, order.node, None).ranks) if order.node else 1
    return choose_layout(order.call, order.nodes, order.ranks, per_node)


def _plan(call: Call, node: Node, ranks: int | None) -> Plan:
    return plan(node, replace(call.request_for(call.program[0]), ranks=ranks))


def _sized_for_sharing(job: Job, call: Call) -> Job:
    if call.request.cores_per_rank is None:
        raise RankpinError("on a shared node a job must say what it needs; give -c CORES")
    # Slurm's CPUs are hardware threads, so this makes -c count whole cores on any node.
    threads = call.request.smt or 1
    extra = (f"--threads-per-core={threads}", *job.directives)
    return replace(job, cpus_per_rank=call.request.cores_per_rank * threads, directives=extra)


def _gpus_per_node(order: Order, layout: Layout, planned: Plan | None) -> str | None:
    """Even a whole node's GPUs must be asked for."""
    asked, each = order.job.gpus_per_node, order.call.request.gpus_per_rank
    on_node = len(order.node.gpus) if order.node else 0
    used = bool(planned and any(rank.gpus for rank in planned.ranks))
    cards = len({gpu.pci for gpu in order.node.gpus}) if order.node else 0
    if order.native and used and 0 < _gpus_asked(order) < cards:
        raise RankpinError(
            f"the table of --native numbers all {on_node} GPUs, so the job must hold them all;"
            " ask for no fewer, and choose among them with --gpus"
        )
    if asked is not None:
        return asked if _gpus_asked(order) else None
    extra = extra_options(order.job)
    if extra.keys() & {"gpus", "gpus-per-node", "gpus-per-socket"} or "gpu" in extra.get(
        "gres", ""
    ):
        return None
    if used and order.job.exclusive:
        return str(on_node)
    if order.call.request.gpus and not order.node:
        raise RankpinError("--gpus lists which GPUs to use; say how many with --gpus-per-node")
    count = each * layout.ranks_per_node if each else min(layout.ranks_per_node, on_node) * used
    return str(count) if count else None


def _gpus_asked(order: Order) -> int:
    """On each node, by the flag or by a directive; 0 if neither says."""
    extra = extra_options(order.job)
    gres = [each for each in extra.get("gres", "").split(",") if each.startswith("gpu")]
    per_node = extra.get("gpus-per-node") or order.job.gpus_per_node or ",".join(gres)
    return gpu_count(per_node) or (gpu_count(extra.get("gpus")) or 0) // (order.nodes or 1)


def _mpi_plugin(program: str) -> str | None:
    """What starts the program's MPI under this Slurm; under an unknown one, its first choice."""
    mpi = mpi_of_program(program)
    if mpi and not (shutil.which("srun") and slurm_mpi_plugins("srun")):
        return mpi.slurm_plugins[0]
    return slurm_mpi_plugin("srun", mpi)


def _notes(order: Order, layout: Layout, mpi: str | None) -> Iterator[str]:
    if order.native and layout.ranks % layout.nodes:
        yield (
            f"every node has the masks of {layout.ranks_per_node} ranks, so nodes with fewer leave"
            " some idle; without --native they would not"
        )
    if order.native and order.node and not order.node.gpus and _gpus_asked(order):
        yield "the node has no GPUs, so the table chooses none; give a GPU node with --topology"
    loads = order.job.modules or order.job.spack_environment
    if mpi and not order.mpi and loads and "/" not in order.call.program[0]:
        yield (
            f"--mpi={mpi} suits the {order.call.program[0]!r} that is on PATH now; if the job loads"
            " another, give --mpi"
        )
    if mpi is None and layout.ranks > 1 and "SLURM_MPI_TYPE" not in os.environ:
        yield (
            f"found no MPI plugin for {order.call.program[0]!r}, so srun will use the site's"
            " default; if ranks start as separate MPI worlds, give --mpi"
        )
