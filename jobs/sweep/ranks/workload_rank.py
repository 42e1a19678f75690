"""A rank of built-in workloads: python -m THIS LAUNCH_FOLDER."""

import contextlib
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from rankpin.jobs.sweep.points import Workload
from rankpin.jobs.sweep.ranks import rank_info
from rankpin.jobs.sweep.ranks.abort import OTHER_LAUNCHER, Fatal, guarded
from rankpin.jobs.sweep.ranks.launch_folder import LaunchFolder, LaunchSpec
from rankpin.jobs.sweep.ranks.rank_result import RankResult
from rankpin.kernels.bench import telemetry
from rankpin.kernels.runtime.device import current_device
from rankpin.kernels.runtime.packages import cupy
from rankpin.kernels.workloads import catalog, gemm, gpu
from rankpin.kernels.workloads.prepared import RankContext
from rankpin.mapper.binding.observe import Observation, observe
from rankpin.mapper.topology.live import live_node


class _Rank:
    def __init__(self, spec: LaunchSpec, mpi: Any) -> None:
        self._spec, self._node, self._world = spec, live_node(), mpi.COMM_WORLD
        seen = self._observe()
        self._local_rank = seen.local_rank
        threads = self._threads = rank_info.thread_count(seen, self._node, os.environ)
        if not seen.planned:
            threadpool_limits(threads)
        available = rank_info.available_memory()
        memory = available and available // seen.local_ranks
        self._context = RankContext(self._world, threads, spec.method.sample_time, memory)
        self._versions = rank_info.versions(["numpy", "mpi4py"]) | {
            "mpi": " ".join(mpi.Get_library_version().strip("\0").splitlines()[0].split()),
            "blas": gemm.blas().partition(",")[0],
        }

    def measure(self, workload: Workload) -> RankResult:
        on_gpu = catalog.WORKLOADS[workload.kind].uses_gpu(dict(workload.options))
        if on_gpu:
            gpu.select(self._local_rank)
        prepared = catalog.prepare(self._context, workload.kind, dict(workload.options))
        with contextlib.ExitStack() as timing:
            readings = timing.enter_context(telemetry.watch()) if on_gpu else []
            samples = self._context.samples(prepared.sample, self._spec.method.samples)
        self._world.Barrier()  # what follows must not disturb a rank that is still timing
        result = RankResult(
            self._observe(),
            prepared.metric,
            prepared.implementation,
            [] if prepared.idle else samples,
            node=self._node if self._world.rank == 0 else None,
            versions=self._versions,
            threads=self._threads,
            evidence=prepared.evidence,
        )
        ceilings = prepared.ceilings if self._spec.ceilings and self._spec.repeat == 0 else None
        del prepared  # its buffers make room for those of the ceilings
        result = replace(result, ceilings=ceilings() if ceilings else None)
        return _with_gpu(result, readings) if on_gpu else result

    def _observe(self) -> Observation:
        return replace(observe(self._node), rank=self._world.rank)


def _with_gpu(result: RankResult, readings: list[telemetry.Reading]) -> RankResult:
    state = rank_info.gpu_state(current_device().name, cupy.cuda.Device().pci_bus_id, readings)
    return replace(result, gpu=state, versions={**result.versions, **gpu.versions()})


def _main(launch_folder: LaunchFolder) -> None:
    from mpi4py import MPI

    spec, world = launch_folder.read_spec(), MPI.COMM_WORLD
    if world.size != spec.config.ranks:
        made = f"made a world of {world.size}, not {spec.config.ranks}"
        raise Fatal(f"mpi4py's MPI {made}; {OTHER_LAUNCHER}")
    rank = _Rank(spec, MPI)
    launch_folder.watch_for_suspension()
    if world.rank == 0:
        launch_folder.mark_started()
    for index, point in enumerate(spec.points):
        world.Barrier()  # no rank may fail on this point before the last one is safe
        if results := world.gather(rank.measure(point.workload)):
            launch_folder.write_results(index, results)


if __name__ == "__main__":
    with guarded():
        _main(LaunchFolder(Path(sys.argv[1])))
