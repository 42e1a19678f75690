"""Mistakes in which GPU each rank is given."""

import collections
import re
from collections.abc import Iterator, Sequence

from rankpin.common.formatting import numbered
from rankpin.common.grouping import grouped
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.bash.tree import Word
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.ranks import GPU_VARIABLES, PredictedRank
from rankpin.jobs.lint.prediction.step import JobStep
from rankpin.jobs.lint.rules.per_rank import for_each_rank
from rankpin.jobs.lint.rules.verdicts import Mistake, Unevaluated, Verdict, summary
from rankpin.jobs.slurm.options import gpu_count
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
    if not node or not node.gpus or any(rank.gpus is None for rank in ranks):
        return
    if fault := _absent(node, ranks) or _idle(step, node, ranks):
        why, edits = _remedy(step, node, ranks)
        yield Mistake("gpu-choice", step.position, f"{fault}; {why}" if why else fault, edits)


def _set_too_early(step: JobStep, ranks: Sequence[PredictedRank]) -> Word | None:
    """An assignment of the rank's number that runs once, before there are any ranks."""
    for name in GPU_VARIABLES if len(ranks) > 1 else ():
        variable = ranks[0].program.environment.get(name) or step.call.environment.get(name)
        word = variable.origin if variable else None
        if word and _EARLY_RANK.search(word.text) and step.expands(word):
            return word
    return None


def _absent(node: Node, ranks: Sequence[PredictedRank]) -> str | None:
    faults = {rank.index: f"gets no GPU from {rank.gpu_choice}" for rank in ranks if not rank.gpus}
    return f"{summary(faults)}; the node has {len(node.gpus)}" if faults else None


def _idle(step: JobStep, node: Node, ranks: Sequence[PredictedRank]) -> str | None:
    """Ranks share a GPU while another idles. One GPU for a whole launch is taken to be meant."""
    cards = len({gpu.pci for gpu in _allocated_gpus(step, node)})
    used = {gpu.pci for rank in ranks for gpu in rank.gpus or ()}
    sharers = max(grouped(ranks, lambda rank: rank.gpu_choice).values(), key=len)
    choice = sharers[0].gpu_choice or ""
    meant = not step.is_srun and step.call.environment.value(choice.partition("=")[0])
    if len(sharers) == 1 or len(used) >= min(len(ranks), cards) or meant:
        return None
    return (
        f"local {numbered('rank', (rank.index for rank in sharers))} get {choice}, and a GPU idles"
    )


def _allocated_gpus(step: JobStep, node: Node) -> list[Gpu]:
    count = gpu_count(step.call.environment.value("SLURM_GPUS_ON_NODE"))
    cards = list(dict.fromkeys(gpu.pci for gpu in node.gpus))[:count]
    return [gpu for gpu in node.gpus if gpu.pci in cards]


def _remedy(step: JobStep, node: Node, ranks: Sequence[PredictedRank]) -> tuple[str, list[Edit]]:
    """The cause, where the script's wording shows one, and the correction."""
    gpus = [str(gpu.index) for gpu in _assign_gpus(node, _allocated_gpus(step, node), ranks)]
    name, joined, value = (ranks[0].gpu_choice or "").partition("=")
    if not joined:
        flag = f"--gpu-bind=map_gpu:{','.join(gpus)}"
        return "", step.with_flag("gpu-bind", flag) if step.is_srun else []
    variables = [rank.program.environment.get(name) for rank in ranks]
    words = [variable.origin for variable in variables if variable and variable.origin]
    if len(words) < len(ranks):
        return "", []
    if step.expands(words[0]):
        return "", _left_to_rankpin(step, words[0])
    expanded = step.call.shell.context.sources.is_expanded(words[0].start)
    if expanded and "$" not in words[0].text and (escapes := _escapes(step, name)):
        return _TOO_EARLY, escapes
    why = _cause(step, words[0].text)
    if name == "ZE_AFFINITY_MASK" or "," in value or " " in value:
        return why, []  # tiles, lists and stacked filters are not a GPU's index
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


def _left_to_rankpin(step: JobStep, assignment: Word) -> list[Edit]:
    """Drops the assignment, with an `export` or `env` that has no other."""
    text, start = step.call.shell.context.sources.text, assignment.start
    before = text[text.rfind("\n", 0, start) + 1 : start]
    after = text[assignment.end :].partition("\n")[0]
    keyword = re.search(r"\b(export|env)[ \t]+$", before)
    if keyword and not re.match(r"\s+\w+=", after):
        if keyword[1] == "export" and (before[: keyword.start()] + after.partition("#")[0]).strip():
            return []  # it is part of a longer command
        start -= len(keyword[0])
    chooser = step.before_program("rankpin exec --")
    if chooser and chooser[0].span.start == start:
        return [Edit(range(start, assignment.end), "rankpin exec --")]
    return [Edit(range(start, assignment.end), ""), *chooser] if chooser else []
