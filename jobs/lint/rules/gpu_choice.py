"""Mistakes in which GPU each rank is given."""

import collections
import re
from collections.abc import Iterator, Sequence

from rankpin.common.formatting import counted, numbered
from rankpin.common.grouping import flat, grouped
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.bash.tree import Word
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.gpus import GPU_VARIABLES
from rankpin.jobs.lint.prediction.ranks import PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.prediction.wrappers import CONTAINER_PREFIXES
from rankpin.jobs.lint.rules.per_rank import for_each_rank
from rankpin.jobs.lint.rules.verdicts import Mistake, Unevaluated, Verdict, summary
from rankpin.mapper.locality import gpu_distance
from rankpin.mapper.node import Gpu, Node

_EARLY_RANK = re.compile(r"(?<!\\)\$(?=(\{?|\(\(.*)SLURM_(LOCALID|PROCID)\b)")
_GLOBAL_RANK = re.compile(r"SLURM_PROCID|OMPI_COMM_WORLD_RANK|PMI_RANK|PALS_RANKID")
_TOO_EARLY = "the batch shell, whose local rank is 0, expands the variable"


def check_choice(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    node = step.machine.node
    if any(UNKNOWN in (rank.gpu_choice or "") for rank in ranks):
        yield Unevaluated(step.position, "which GPU each rank is given")
    if word := _set_too_early(step, ranks):
        message = f"{word.text} cannot tell ranks apart: {_TOO_EARLY}"
        yield Mistake("gpu-choice", step.position, message, _left_to_rankpin(step, word))
        return
    yield from _check_workers(step, ranks)
    yield from _check_dropped(step, ranks)
    if not node or not node.gpus or any(r.gpus is None or not r.gpu_choice for r in ranks):
        return
    if all((rank.gpu_choice or "").endswith("=-1") for rank in ranks):
        return  # the usual way to run on the CPU
    if fault := _absent(step, ranks) or _idle(step, ranks):
        why, edits = _remedy(step, node, ranks)
        yield Mistake("gpu-choice", step.position, f"{fault}; {why}" if why else fault, edits)


def _check_workers(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Verdict]:
    """torchrun and the like start a worker for each GPU, so a node needs only one of them."""
    launcher, tasks = ranks[0].program.launcher, ranks[-1].task + 1
    gpus = len(step.gpus or ()) if step.asks_for_gpus else 0
    gpus = gpus or step.job.gpus_per_node or 0
    if not launcher or (ranks[0].workers or 1) == 1 or not 0 < gpus < len(ranks):
        return
    message = f"{len(ranks)} processes on {counted(gpus, 'GPU')}"
    if tasks == 1 or ranks[0].workers != gpus:
        mistake = Mistake("gpu-choice", step.position, f"{launcher.name} starts {message}")
        yield mistake.unless("the program shares GPUs on purpose")
    else:
        message += f": each of a node's {tasks} tasks starts {gpus} through {launcher.name}"
        yield Mistake("gpu-choice", step.position, message, _one_task_a_node(step, tasks, gpus))


def _one_task_a_node(step: JobStep, tasks: int, gpus: int) -> list[Edit]:
    """It gets the CPUs and GPUs of all the tasks that it replaces."""
    if not step.is_srun or step.cpu_list[0]:
        return []
    nodes = step.nodes if "nodes" in step.flags else "$SLURM_JOB_NUM_NODES"
    flags = {"ntasks": nodes, "ntasks-per-node": 1}
    if each := step.cpus_per_rank or step.job.cpus_per_task:
        flags["cpus-per-task"] = each * tasks
    if step.value("gpus-per-task"):
        flags["gpus-per-task"] = gpus
    if step.value("gpu-bind"):
        flags["gpu-bind"] = "none"
    edits = [step.with_flag(name, f"--{name}={value}") for name, value in flags.items()]
    return flat(edits) if all(edits) else []


def _check_dropped(step: JobStep, ranks: Sequence[PredictedRank]) -> Iterator[Mistake]:
    program = ranks[0].program
    for name, variable in program.dropped.items():
        values = [rank.program.dropped.get(name, variable).items for rank in ranks]
        if any(value != variable.items for value in values):
            prefix = CONTAINER_PREFIXES.get(program.dropped_by.split()[0])
            origins = {rank.program.dropped.get(name, variable).origin for rank in ranks}
            starts = [word.start for word in origins if word] if prefix else []
            yield Mistake(
                "gpu-choice",
                step.position,
                f"{program.dropped_by} drops {name}, so every rank sees all the GPUs",
                [Edit(range(start, start + len(name)), f"{prefix}{name}") for start in starts],
            )


def _set_too_early(step: JobStep, ranks: Sequence[PredictedRank]) -> Word | None:
    """An assignment of the rank's number that runs once, before there are any ranks."""
    for name in GPU_VARIABLES if len(ranks) > 1 else ():
        variable = ranks[0].program.environment.get(name) or step.call.environment.get(name)
        word = variable.origin if variable else None
        if word and _EARLY_RANK.search(word.text) and step.expands(word):
            return word
    return None


def _absent(step: JobStep, ranks: Sequence[PredictedRank]) -> str | None:
    faults = {rank.index: f"gets no GPU from {rank.gpu_choice}" for rank in ranks if not rank.gpus}
    holder = "node" if step.machine.node and step.gpus == step.machine.node.gpus else "step"
    return f"{summary(faults)}; the {holder} has {len(step.gpus or ())}" if faults else None


def _idle(step: JobStep, ranks: Sequence[PredictedRank]) -> str | None:
    """Ranks share a GPU while another idles. One GPU for a whole launch is taken to be meant."""
    cards = len({gpu.pci for gpu in step.gpus or ()})
    used = {gpu.pci for rank in ranks for gpu in rank.gpus or ()}
    sharers = max(grouped(ranks, lambda rank: rank.gpu_choice).values(), key=len)
    choice = sharers[0].gpu_choice or ""
    meant = not step.is_srun and step.call.environment.value(choice.partition("=")[0])
    if len(sharers) == 1 or ranks[0].workers != 1 or len(used) >= min(len(ranks), cards) or meant:
        return None
    return (
        f"local {numbered('rank', (rank.index for rank in sharers))} get {choice}, and a GPU idles"
    )


def _remedy(step: JobStep, node: Node, ranks: Sequence[PredictedRank]) -> tuple[str, list[Edit]]:
    """The cause, where the script's wording shows one, and the correction."""
    held = step.gpus or node.gpus
    gpus = [str(held.index(gpu)) for gpu in _assign_gpus(node, held, ranks)]
    name, joined, value = (ranks[0].gpu_choice or "").partition("=")
    if not joined:
        flag = f"--gpu-bind=map_gpu:{','.join(gpus)}"
        return "", step.with_flag("gpu-bind", flag) if step.is_srun else []
    variables = [rank.program.environment.get(name) for rank in ranks]
    words = [variable.origin for variable in variables if variable and variable.origin]
    if len(words) < len(ranks):
        return "", []
    if " " in value:
        inner = ranks[0].program.environment[value.split()[-1].partition("=")[0]].origin
        why = f"the second variable counts among the GPUs that {name} leaves"
        return why, _without(step, inner) if inner else []
    if step.confines_ranks:
        return "Slurm gives each rank only its own GPU, as number 0", _without(step, words[0])
    if step.expands(words[0]):
        return "", _left_to_rankpin(step, words[0])
    expanded = step.call.shell.context.sources.is_expanded(words[0].start)
    if expanded and "$" not in words[0].text and (escapes := _escapes(step, name)):
        return _TOO_EARLY, escapes
    why = _cause(step, words[0].text)
    if name == "ZE_AFFINITY_MASK" or "," in value:
        return why, []  # tiles and lists are not a GPU's index
    places = [(word.span, f"{name}=") for word in words]
    return why, list(for_each_rank(places, gpus, step.local_rank))


def _cause(step: JobStep, assignment: str) -> str:
    if step.is_srun and (other := re.search(r"OMPI_\w+|MPI_LOCALRANKID", assignment)):
        return f"srun does not set {other[0]}"
    if not step.is_srun and "SLURM_LOCALID" in assignment:
        return "only srun counts ranks in SLURM_LOCALID"
    counter = _GLOBAL_RANK.search(assignment) if step.first_rank else None
    return f"on the second node, {counter[0]} starts at {step.first_rank}" if counter else ""


def _assign_gpus(node: Node, gpus: Sequence[Gpu], ranks: Sequence[PredictedRank]) -> Iterator[Gpu]:
    """For each rank one of the least used: beside it if possible, else the one that it has."""
    uses = collections.Counter[Gpu]()
    for rank in ranks:
        near = [gpu for gpu in gpus if rank.cpus and gpu_distance(node, gpu, rank.cpus) == "local"]
        merits = {gpu: (-uses[gpu], gpu in near, gpu in (rank.gpus or ())) for gpu in gpus}
        chosen = max(gpus, key=merits.__getitem__)
        uses[chosen] += 1
        yield chosen


def _escapes(step: JobStep, name: str) -> list[Edit]:
    """For a rank's number in the latest assignment, in a here-document or double quotes."""
    end = max((each.word.end for each in step.program if each.word), default=step.position)
    lines = list(re.finditer(rf"\b{name}=.*", step.header.script[:end]))[-1:]
    places = [
        line.start() + dollar.start() for line in lines for dollar in _EARLY_RANK.finditer(line[0])
    ]
    return [Edit(range(place, place), "\\") for place in places]


def _without(step: JobStep, assignment: Word) -> list[Edit]:
    """Drops the assignment, with an `export` or `env` that has no other."""
    text, start = step.call.shell.context.sources.text, assignment.start
    before = text[text.rfind("\n", 0, start) + 1 : start]
    after = text[assignment.end :].partition("\n")[0]
    keyword = re.search(r"\b(export|env)[ \t]+$", before)
    if keyword and not re.match(r"\s+\w+=", after):
        start, before = start - len(keyword[0]), before[: keyword.start()]
    # Where it was a whole command in a list, some command must stand in its place.
    listed = re.search(r"""(^|[;&|'"]|\bthen)\s*$""", before) and re.match(r"\s*[;&|]", after)
    return [Edit(range(start, assignment.end), ":" if listed else "")]


def _left_to_rankpin(step: JobStep, assignment: Word) -> list[Edit]:
    (dropped,), chooser = _without(step, assignment), step.before_program("rankpin exec --")
    if chooser and chooser[0].span.start == dropped.span.start:
        return [Edit(dropped.span, "rankpin exec --")]
    return [dropped, *chooser] if chooser else []
