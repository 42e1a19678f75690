"""Binding from inside a running Python program."""

import contextlib
import os
import sys
import warnings
from typing import Unpack

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.common.idlist import parse_ids
from rankpin.mapper.binding import mempolicy
from rankpin.mapper.binding.allocation import find_allocation
from rankpin.mapper.binding.apply import Binding, apply
from rankpin.mapper.binding.assignment import assignment
from rankpin.mapper.binding.claims import claim
from rankpin.mapper.binding.decide import decide, whole_node
from rankpin.mapper.binding.local_rank import MANUAL, LocalRank, find_local_rank
from rankpin.mapper.binding.program import OPENMP_RUNTIMES
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Rank
from rankpin.mapper.request import PlanOptions, Request

# A process holds one of these open from the moment that it starts CUDA or ROCm.
_COMPUTE_DEVICES = {"/dev/nvidia-uvm", "/dev/kfd"}


def bind(
    *,
    local_rank: int | None = None,
    local_size: int | None = None,
    node: Node | None = None,
    strict: bool = False,
    **options: Unpack[PlanOptions],
) -> Rank:
    """Bind this process as `rankpin exec` would have, and return its part of the plan.

    Call it from the main thread, before the first use of a GPU. `options` are those of `plan`.
    The launcher's variables give `local_rank` and `local_size` unless both are passed. A denied
    memory policy, or an overlap with another process, is a warning, or with `strict` an error.
    A rank that is already bound stays so.
    """
    environ = dict(os.environ)
    local = _local_rank(local_rank, local_size, environ)
    request = Request.from_options(options)
    if (earlier := assignment(environ)) and earlier.is_for(local):
        return earlier.rank
    _refuse_pinned_interpreter(environ)
    allocation = find_allocation(local, environ)
    binding = decide(node or whole_node(None), request, local, allocation, environ, strict=strict)
    planned = assignment({name: value or "" for name, value in binding.changes.items()})
    assert planned is not None
    if local.size > 1 and not (request.all_gpus_visible or allocation.opens_local_rank):
        _refuse_started_gpu(binding, environ)

    overlaps = claim(binding, local.daemon, environ)
    changes, problems = apply(binding, procfs.threads(os.getpid()) or [0], environ)
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    _move_pages(binding, parse_ids(allocation.mems))
    if "OMP_NUM_THREADS" in planned.rank.env:
        _resize_thread_pools(planned.rank.threads)
    for problem in overlaps + problems:
        warnings.warn(f"rankpin: {problem}", RuntimeWarning, stacklevel=2)
    return planned.rank


def _local_rank(index: int | None, size: int | None, environ: dict[str, str]) -> LocalRank:
    if index is None and size is None:
        return find_local_rank(os.getpid(), environ)
    if index is None or size is None or not 0 <= index < size:
        raise RankpinError(f"bind needs 0 <= local_rank < local_size, not {index} and {size}")
    return LocalRank(MANUAL, index, size, daemon=0)


def _refuse_pinned_interpreter(environ: dict[str, str]) -> None:
    """A loaded OpenMP runtime has pinned this thread, and the job's CPUs can no longer be seen."""
    pinning = environ.get("OMP_PROC_BIND", "true" if environ.get("OMP_PLACES") else "false")
    libraries = procfs.libraries(os.getpid()) if pinning.lower() != "false" else []
    if any(library.startswith(OPENMP_RUNTIMES) for library in libraries):
        raise RankpinError(
            "an OpenMP runtime was loaded with OMP_PROC_BIND or OMP_PLACES set, and has pinned"
            " this process; unset them, or call bind() before importing torch or the like"
        )


def _refuse_started_gpu(binding: Binding, environ: dict[str, str]) -> None:
    lists = {k: v for k, v in binding.changes.items() if k.endswith("VISIBLE_DEVICES")}
    hides = any(environ.get(name) != value for name, value in lists.items())
    if hides and _COMPUTE_DEVICES.intersection(procfs.open_files(os.getpid())):
        raise RankpinError(
            "the GPU driver has already started, so GPUs can no longer be hidden; call bind()"
            " earlier, or pass all_gpus_visible=True and select the device of the local rank"
        )


def _move_pages(binding: Binding, allowed: tuple[int, ...]) -> None:
    """Bring over what the interpreter has allocated so far. Pages that cannot move still work."""
    if binding.nodes and (elsewhere := sorted(set(allowed) - set(binding.nodes))):
        with contextlib.suppress(OSError):
            mempolicy.move_pages(elsewhere, binding.nodes)


def _resize_thread_pools(threads: int) -> None:
    """Libraries that are already loaded read their variables too early."""
    import threadpoolctl

    threadpoolctl.threadpool_limits(threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
