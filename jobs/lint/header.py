"""A script's #SBATCH lines, and the variables that they give its shell."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rankpin.common.errors import RankpinError
from rankpin.jobs.lint.bash.sources import line_at
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.findings import Edit, Gap, Mistake
from rankpin.jobs.lint.target import Target
from rankpin.jobs.slurm import directives
from rankpin.jobs.slurm.options import SBATCH, count, gpu_count

# Options that reach srun through the environment, from sbatch or from the script itself.
VARIABLES = {
    name: "SLURM_" + name.upper().replace("-", "_")
    for name in (
        *("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "threads-per-core"),
        *("gpus", "gpus-per-node", "gpus-per-task", "tres-per-task", "gres-flags"),
        *("cpu-bind", "mem-bind", "gpu-bind", "tres-bind", "distribution", "hint"),
    )
} | {"nodes": "SLURM_JOB_NUM_NODES"}

_DIRECTIVE = re.compile(r"^#SBATCH(.*)", re.MULTILINE)
# The comments at the top of another script, which this one writes or submits.
_INNER_HEADER = re.compile(r"(?:#!/|<<).*+(?:\n[ \t]*+(?:#.*+)?$)*+", re.MULTILINE)
_FIRST_COMMAND = re.compile(r"^[^\S\n]*[^\s#]|\Z", re.MULTILINE)


@dataclass(frozen=True)
class Setting:
    name: str  # the option's long name
    value: str
    span: range | None = None  # where the script spells the option out, if it can be edited there


@dataclass(frozen=True)
class Header:
    script: str  # the whole of it
    settings: Mapping[str, Setting]
    end: int  # of the last directive
    remarks: Sequence[Mistake | Gap]

    def value(self, name: str) -> str | None:
        return self.settings[name].value if name in self.settings else None

    def adding(self, option: str) -> Edit:
        return Edit(range(self.end, self.end), f"\n#SBATCH {option}")

    def is_exclusive(self, target: Target) -> bool:
        partitions = set((self.value("partition") or "").split(","))
        by_site = "*" in target.whole_nodes or partitions.issubset(target.whole_nodes)
        return by_site or self.value("exclusive") in ("", "topo")  # =user and =mcs still share

    def variables(self, target: Target) -> Variables:
        """Without directives, any option may have been on sbatch's command line."""
        given = {name: setting.value for name, setting in self.settings.items()}
        nodes, per_node = (count(given.get(name)) for name in ("nodes", "ntasks-per-node"))
        if self.settings and "ntasks" not in given:
            given.setdefault("nodes", "1")
            if per_node and (nodes or given["nodes"] == "1"):
                given["ntasks"] = str((nodes or 1) * per_node)
        variables = Variables()
        for name, variable in VARIABLES.items():
            if name in given:
                variables.export(variable, given[name])
            elif self.settings and name != "nodes":
                variables.unset(variable)
        if "nodes" in given:
            variables.export("SLURM_NNODES", given["nodes"])
        if "ntasks" in given:
            variables.export("SLURM_NPROCS", given["ntasks"])
        for variable in ("SLURM_LOCALID", "SLURM_PROCID", "SLURM_NODEID"):
            variables.export(variable, "0")
        if (node := target.node) and self.is_exclusive(target):
            cpus = sum(len(core.cpus[: target.threads_per_core]) for core in node.cores)
            variables.export("SLURM_CPUS_ON_NODE", str(cpus) if cpus == len(node.cpus) else UNKNOWN)
        if gpus := gpu_count(given.get("gpus-per-node") or given.get("gres")):
            variables.export("SLURM_GPUS_ON_NODE", str(gpus))
        return variables


def read_header(text: str) -> Header:
    first_command = _FIRST_COMMAND.search(text)
    assert first_command is not None
    lines = list(_DIRECTIVE.finditer(text))
    heeded = [line for line in lines if line.start() < first_command.start()]
    end = heeded[-1].end() if heeded else len(text.partition("\n")[0])
    settings: dict[str, Setting] = {}
    remarks: list[Mistake | Gap] = []
    for line in heeded:
        if line[1].lower().split()[:1] in (["hetjob"], ["packjob"]):
            remarks.append(Gap(line.start(), "the later parts of a heterogeneous job"))
            break
        try:
            settings |= {setting.name: setting for setting in _settings(line)}
        except RankpinError as error:
            raise RankpinError(f"line {line_at(text, line.start())}: {error}") from error
    return Header(text, settings, end, [*remarks, *_late(text, lines[len(heeded) :], end)])


def _settings(line: re.Match[str]) -> Iterator[Setting]:
    words = directives.split(line[1])
    for option in SBATCH.parse([word for word, _ in words])[0]:
        first, last = words[option.words[0]][1], words[option.words[-1]][1]
        span = range(line.start(1) + first.start, line.start(1) + last.stop)
        yield Setting(option.name, option.value, span)


def _late(text: str, lines: Sequence[re.Match[str]], end: int) -> Iterator[Mistake]:
    """Reported together, as one move."""
    headers = _INNER_HEADER.finditer(text, end)
    inner = {line.start() for each in headers for line in _DIRECTIVE.finditer(text, *each.span())}
    lines = [line for line in lines if line.start() not in inner]
    if lines:
        moved = "".join(f"\n{line[0]}" for line in lines)
        edits = [Edit(range(end, end), moved), *(Edit(range(*line.span()), "") for line in lines)]
        message = "sbatch ignores #SBATCH lines that follow the first command"
        yield Mistake("late-directive", lines[0].start(), message, edits)
