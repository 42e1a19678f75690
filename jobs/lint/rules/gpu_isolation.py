"""The mistake of having Slurm hide each rank's GPU from its peers."""

from collections.abc import Iterator, Sequence

from rankpin.common.getopt import count
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.prediction.ranks import PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.rules.verdicts import Mistake
from rankpin.jobs.slurm.options import GPU_BINDINGS, PER_TASK_GPUS, gpu_count


def check_isolation(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Mistake]:
    if not step.confines_ranks or step.machine.per_task_gpus or step.hides_options:
        return
    if step.ranks == 1 or (ranks and ranks[0].workers != 1):
        return
    causes = [name for name in PER_TASK_GPUS + GPU_BINDINGS if _asks_for_gpus(step, name)]
    yield Mistake(
        "gpu-isolation",
        step.position,
        f"--{causes[0]} hides each rank's GPU from its peers, which"
        " breaks CUDA IPC and NCCL's NVLink; ask for GPUs per node and choose them in the rank,"
        " or from Slurm 23.11.4 add --gres-flags=allow-task-sharing",
        _per_node(step, causes, ranks),
    )


def _asks_for_gpus(step: JobStep, name: str) -> bool:
    return "gpu" in step.value(name) if name.startswith("tres") else bool(step.value(name))


def _per_node(step: JobStep, causes: Sequence[str], ranks: Sequence[PredictedRank]) -> list[Edit]:
    size = step.ranks or 0
    each = gpu_count(step.value("gpus-per-task") or step.value("tres-per-task")) or 1
    gpus = size * each // (count(step.value("ntasks-per-gpu")) or 1)
    model = "".join(step.value("gpus-per-task").rpartition(":")[:2])
    edits = []
    for name in causes:
        asked = name in PER_TASK_GPUS and not step.value("gpus-per-node")
        for setting in filter(None, (step.flags.get(name), step.header.settings.get(name))):
            if not setting.span or (asked and not gpus):
                return step.before_program("--gres-flags=allow-task-sharing")
            edits.append(Edit(setting.span, f"--gpus-per-node={model}{gpus}" if asked else ""))
    if ranks and (ranks[0].program.exec_arguments or "=" in (ranks[0].gpu_choice or "")):
        return edits
    chooser = step.before_program("rankpin exec --")
    return edits + chooser if edits and chooser else []
