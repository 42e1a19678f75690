"""Mistakes in how ranks are given their GPUs."""

import re
from collections.abc import Iterator, Sequence

from rankpin.jobs.slurm.lint.cpu_rules import summary
from rankpin.jobs.slurm.lint.findings import Edit, Gap, Mistake
from rankpin.jobs.slurm.lint.header import count, gpu_count
from rankpin.jobs.slurm.lint.launch import Launch
from rankpin.jobs.slurm.lint.placing import Placed
from rankpin.jobs.slurm.options import GPU_BINDINGS, PER_TASK_GPUS
from rankpin.jobs.slurm.shell.variables import UNKNOWN
from rankpin.mapper.grouping import grouped
from rankpin.mapper.node import Node
from rankpin.mapper.wording import listed

_EARLY_RANK = re.compile(
    r"(?<!\\)\$(?=\{?SLURM_(LOCALID|PROCID)\b)|(?<!\\)\$(?=\(\(.*SLURM_LOCALID)"
)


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


def check_choice(launch: Launch, ranks: Sequence[Placed]) -> Iterator[Mistake | Gap]:
    node = launch.target.node
    if any(UNKNOWN in (rank.gpu_choice or "") for rank in ranks):
        yield Gap(launch.position, "which GPU each rank is given")
    if not node or not node.gpus or any(rank.gpus is None for rank in ranks):
        return
    if faults := {r.index: f"gets no GPU from {r.gpu_choice}" for r in ranks if not r.gpus}:
        message = f"{summary(faults)}; the node has {len(node.gpus)}"
        yield Mistake("gpu-choice", launch.position, message)
        return
    yield from _check_idle(launch, node, ranks)


def _check_idle(launch: Launch, node: Node, ranks: Sequence[Placed]) -> Iterator[Mistake]:
    """Ranks share a GPU while another idles. One GPU for a whole launch is taken to be meant."""
    cards = len({gpu.pci for gpu in node.gpus})
    held = gpu_count(launch.call.environment.value("SLURM_GPUS_ON_NODE")) or cards
    used = {gpu.pci for rank in ranks for gpu in rank.gpus or ()}
    choice, sharers = max(
        grouped(ranks, lambda r: r.gpu_choice or "").items(), key=lambda p: len(p[1])
    )
    meant = not launch.is_srun and launch.call.environment.value(choice.partition("=")[0])
    if len(sharers) == 1 or len(used) >= min(len(ranks), held, cards) or meant:
        return
    early = launch.is_srun and len(sharers) == len(ranks)
    edits = _expanded_in_the_rank(launch.header.script) if early else []
    why = ": the batch shell, whose local rank is 0, expands the variable" * bool(edits)
    message = f"local {listed('rank', (r.index for r in sharers))} get {choice}, and a GPU idles"
    yield Mistake("gpu-choice", launch.position, message + why, edits)


def _expanded_in_the_rank(text: str) -> list[Edit]:
    """Escapes for a rank's number in a here-document or between double quotes."""
    return [
        Edit(range(line.start() + dollar.start(), line.start() + dollar.start()), "\\")
        for line in re.finditer(r"(VISIBLE_DEVICES|ZE_AFFINITY_MASK)=\S.*", text)
        for dollar in _EARLY_RANK.finditer(line[0])
    ]
