"""Deciding what `device: auto` means where the sweep will run."""

from dataclasses import replace

from rankpin.jobs.sweep.file.expand import Expansion, expand
from rankpin.jobs.sweep.file.read import SweepFile
from rankpin.jobs.sweep.running.rank_launcher import RankLauncher, has_gpu_packages

_NO_PACKAGES = "CuPy is not installed (it comes with rankpin's cuda12 or cuda13 extra)"


def points_for(file: SweepFile, launcher: RankLauncher, *, submitted: bool, dry: bool) -> Expansion:
    """A GPU that is demanded and absent is an error, unless nothing is to run."""
    devices = {device for entry in file.entries for device in entry.devices}
    lack = _lack_of_gpu(file, launcher, submitted) if devices - {"cpu"} else None
    notes = []
    if (
        lack == _NO_PACKAGES
        and file.asks_slurm_for_gpus
        and (submitted or dry)
        and not file.job.spack_environment
    ):
        entry = next(entry for entry in file.entries if set(entry.devices) - {"cpu"})
        fix = "install it, or write `device: cpu`"
        raise entry.source.error(f"the jobs ask for GPUs, but {lack}; {fix}")
    if lack and "auto" in devices:
        notes.append(f"no GPU: {lack}; `device: auto` runs on the CPU")
    if lack and "gpu" in devices:
        entry = next(entry for entry in file.entries if "gpu" in entry.devices)
        # Some sites hand a job its node's GPUs unasked.
        if not (dry or (submitted and (has_gpu_packages() or file.job.spack_environment))):
            fix = "run where there is one, or write `device: auto`"
            raise entry.source.error(f"{entry.kind} needs a GPU, but {lack}; {fix}")
        notes.append(f"{entry.kind} needs a GPU, but {lack}")
    expansion = expand(file, has_gpu=lack is None)
    return replace(expansion, notes=(*notes, *expansion.notes))


def _lack_of_gpu(file: SweepFile, launcher: RankLauncher, submitted: bool) -> str | None:
    if not (has_gpu_packages() or (submitted and file.job.spack_environment)):
        return _NO_PACKAGES
    if submitted:
        return None if file.asks_slurm_for_gpus else "`slurm` has no `gpus_per_node`"
    return None if launcher.finds_gpu() else "none is visible here"
