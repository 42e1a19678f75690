"""The mistake of having Slurm hide each rank's GPU from its peers."""

from collections.abc import Iterator, Sequence

from rankpin.jobs.lint.findings import Edit, Mistake
from rankpin.jobs.lint.launch import Launch
from rankpin.jobs.lint.placing import Placed
from rankpin.jobs.slurm.options import GPU_BINDINGS, PER_TASK_GPUS, count, gpu_count


def check_isolation(launch: Launch, ranks: Sequence[Placed]) -> Iterator[Mistake]:
    if not launch.picks_gpus or launch.target.per_task_gpus or launch.ranks == 1:
        return
    if "allow-task-sharing" in launch.value("gres-flags") or launch.hides_options:
        return
    causes = [name for name in PER_TASK_GPUS + GPU_BINDINGS if launch.isolates_by(name)]
    yield Mistake(
        "gpu-isolation",
        launch.position,
        f"where cgroups confine devices, --{causes[0]} hides each rank's GPU from its peers, which"
        " breaks CUDA IPC and NCCL's NVLink; ask for GPUs per node and choose them in the rank,"
        " or from Slurm 23.11.4 add --gres-flags=allow-task-sharing",
        _per_node(launch, causes, ranks),
    )


def _per_node(launch: Launch, causes: Sequence[str], ranks: Sequence[Placed]) -> list[Edit]:
    size = launch.ranks or 0
    each = gpu_count(launch.value("gpus-per-task") or launch.value("tres-per-task")) or 1
    gpus = size * each // (count(launch.value("ntasks-per-gpu")) or 1)
    model = "".join(launch.value("gpus-per-task").rpartition(":")[:2])
    edits = []
    for name in causes:
        asked = name in PER_TASK_GPUS and not launch.value("gpus-per-node")
        for setting in filter(None, (launch.flags.get(name), launch.header.settings.get(name))):
            if not setting.span or (asked and not gpus):
                return launch.before_program("--gres-flags=allow-task-sharing")
            edits.append(Edit(setting.span, f"--gpus-per-node={model}{gpus}" * asked))
    if ranks and (ranks[0].process.is_rankpin or "=" in (ranks[0].gpu_choice or "")):
        return edits
    chooser = launch.before_program("rankpin exec --")
    return edits + chooser if edits and chooser else []
