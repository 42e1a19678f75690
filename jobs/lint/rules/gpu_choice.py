"""Mistakes in which GPU each rank is given."""

import collections
import re
from collections.abc import Iterator, Sequence

from rankpin.common.formatting import numbered
from rankpin.common.grouping import grouped
from rankpin.jobs.lint.bash.tree import Word
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.findings import Edit, Gap, Mistake
from rankpin.jobs.lint.launch import Launch
from rankpin.jobs.lint.placing import GPU_VARIABLES, Placed
from rankpin.jobs.lint.rules.cpus import summary
from rankpin.jobs.lint.spelling import for_each_rank
from rankpin.jobs.slurm.options import gpu_count
from rankpin.mapper.locality import gpu_distance
from rankpin.mapper.node import Gpu, Node

_EARLY_RANK = re.compile(r"(?<!\\)\$(?=(\{?|\(\(.*)SLURM_(LOCALID|PROCID)\b)")
_GLOBAL_RANK = re.compile(r"SLURM_PROCID|OMPI_COMM_WORLD_RANK|PMI_RANK|PALS_RANKID")
_TOO_EARLY = "the batch shell, whose local rank is 0, expands the variable"


def check_choice(launch: Launch, ranks: Sequence[Placed]) -> Iterator[Mistake | Gap]:
    node = launch.target.node
    if any(UNKNOWN in (rank.gpu_choice or "") for rank in ranks):
        yield Gap(launch.position, "which GPU each rank is given")
    if word := _set_too_early(launch, ranks):
        message = f"{word.text} cannot tell ranks apart: {_TOO_EARLY}"
        yield Mistake("gpu-choice", launch.position, message, _left_to_rankpin(launch, word))
        return
    if not node or not node.gpus or any(rank.gpus is None for rank in ranks):
        return
    if fault := _absent(node, ranks) or _idle(launch, node, ranks):
        why, edits = _remedy(launch, node, ranks)
        yield Mistake("gpu-choice", launch.position, f"{fault}; {why}" if why else fault, edits)


def _set_too_early(launch: Launch, ranks: Sequence[Placed]) -> Word | None:
    """An assignment of the rank's number that runs once, before there are any ranks."""
    for name in GPU_VARIABLES if len(ranks) > 1 else ():
        variable = ranks[0].process.environment.get(name) or launch.call.environment.get(name)
        word = variable.origin if variable else None
        if word and _EARLY_RANK.search(word.text) and launch.expands(word):
            return word
    return None


def _absent(node: Node, ranks: Sequence[Placed]) -> str | None:
    faults = {rank.index: f"gets no GPU from {rank.gpu_choice}" for rank in ranks if not rank.gpus}
    return f"{summary(faults)}; the node has {len(node.gpus)}" if faults else None


def _idle(launch: Launch, node: Node, ranks: Sequence[Placed]) -> str | None:
    """Ranks share a GPU while another idles. One GPU for a whole launch is taken to be meant."""
    cards = len({gpu.pci for gpu in _held(launch, node)})
    used = {gpu.pci for rank in ranks for gpu in rank.gpus or ()}
    sharers = max(grouped(ranks, lambda rank: rank.gpu_choice).values(), key=len)
    choice = sharers[0].gpu_choice or ""
    meant = not launch.is_srun and launch.call.environment.value(choice.partition("=")[0])
    if len(sharers) == 1 or len(used) >= min(len(ranks), cards) or meant:
        return None
    return (
        f"local {numbered('rank', (rank.index for rank in sharers))} get {choice}, and a GPU idles"
    )


def _held(launch: Launch, node: Node) -> list[Gpu]:
    count = gpu_count(launch.call.environment.value("SLURM_GPUS_ON_NODE"))
    cards = list(dict.fromkeys(gpu.pci for gpu in node.gpus))[:count]
    return [gpu for gpu in node.gpus if gpu.pci in cards]


def _remedy(launch: Launch, node: Node, ranks: Sequence[Placed]) -> tuple[str, list[Edit]]:
    """The cause, where the script's wording shows one, and the correction."""
    gpus = [str(gpu.index) for gpu in _dealt(node, _held(launch, node), ranks)]
    name, joined, value = (ranks[0].gpu_choice or "").partition("=")
    if not joined:
        flag = f"--gpu-bind=map_gpu:{','.join(gpus)}"
        return "", launch.with_flag("gpu-bind", flag) if launch.is_srun else []
    variables = [rank.process.environment.get(name) for rank in ranks]
    words = [variable.origin for variable in variables if variable and variable.origin]
    if len(words) < len(ranks):
        return "", []
    if launch.expands(words[0]):
        return "", _left_to_rankpin(launch, words[0])
    expanded = launch.call.shell.world.sources.is_expanded(words[0].start)
    if expanded and "$" not in words[0].text and (escapes := _escapes(launch, name)):
        return _TOO_EARLY, escapes
    why = _cause(launch, words[0].text)
    if name == "ZE_AFFINITY_MASK" or "," in value or " " in value:
        return why, []  # tiles, lists and stacked filters are not a GPU's index
    places = [(word.span, f"{name}=") for word in words]
    return why, list(for_each_rank(places, gpus, launch.local_rank))


def _cause(launch: Launch, assignment: str) -> str:
    if launch.is_srun and (other := re.search(r"OMPI_\w+|MPI_LOCALRANKID", assignment)):
        return f"srun does not set {other[0]}"
    if not launch.is_srun and "SLURM_LOCALID" in assignment:
        return "only srun counts ranks in SLURM_LOCALID"
    counter = _GLOBAL_RANK.search(assignment) if launch.first_rank else None
    return f"on the second node, {counter[0]} starts at {launch.first_rank}" if counter else ""


def _dealt(node: Node, gpus: Sequence[Gpu], ranks: Sequence[Placed]) -> Iterator[Gpu]:
    """For each rank one of the least used: beside it if possible, else the one that it has."""
    uses = collections.Counter[Gpu]()
    for rank in ranks:
        near = [gpu for gpu in gpus if rank.cpus and gpu_distance(node, gpu, rank.cpus) == "local"]
        merits = {gpu: (-uses[gpu], gpu in near, gpu in (rank.gpus or ())) for gpu in gpus}
        chosen = max(gpus, key=merits.__getitem__)
        uses[chosen] += 1
        yield chosen


def _escapes(launch: Launch, name: str) -> list[Edit]:
    """For a rank's number in the latest assignment, in a here-document or double quotes."""
    end = max((each.word.end for each in launch.program if each.word), default=launch.position)
    lines = list(re.finditer(rf"\b{name}=.*", launch.header.script[:end]))[-1:]
    places = [
        line.start() + dollar.start() for line in lines for dollar in _EARLY_RANK.finditer(line[0])
    ]
    return [Edit(range(place, place), "\\") for place in places]


def _left_to_rankpin(launch: Launch, assignment: Word) -> list[Edit]:
    """Drops the assignment, with an `export` or `env` that has no other."""
    text, start = launch.call.shell.world.sources.text, assignment.start
    before = text[text.rfind("\n", 0, start) + 1 : start]
    after = text[assignment.end :].partition("\n")[0]
    keyword = re.search(r"\b(export|env)[ \t]+$", before)
    if keyword and not re.match(r"\s+\w+=", after):
        if keyword[1] == "export" and (before[: keyword.start()] + after.partition("#")[0]).strip():
            return []  # it is part of a longer command
        start -= len(keyword[0])
    chooser = launch.before_program("rankpin exec --")
    if chooser and chooser[0].span.start == start:
        return [Edit(range(start, assignment.end), "rankpin exec --")]
    return [Edit(range(start, assignment.end), ""), *chooser] if chooser else []
