"""A script's #SBATCH lines, and the variables that they give its shell."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rankpin.common.errors import RankpinError
from rankpin.common.getopt import count
from rankpin.jobs.lint.bash.sources import Edit, line_at
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.jobs.slurm import directives
from rankpin.jobs.slurm.options import SBATCH, gpu_count

# Options that reach srun through the environment, from sbatch or from the script itself.
VARIABLES = {
    name: "SLURM_" + name.upper().replace("-", "_")
    for name in (
        *("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "threads-per-core"),
        *("gpus", "gpus-per-node", "gpus-per-task", "tres-per-task", "gres-flags"),
        *("cpu-bind", "mem-bind", "gpu-bind", "tres-bind", "distribution", "hint"),
    )
} | {"nodes": "SLURM_JOB_NUM_NODES"}

DIRECTIVE = re.compile(r"^#SBATCH(.*)", re.MULTILINE)
_FIRST_COMMAND = re.compile(r"^[^\S\n]*[^\s#]|\Z", re.MULTILINE)


@dataclass(frozen=True)
class Flag:
    name: str  # the option's long name
    value: str
    span: range | None = None  # where the script spells the option out, if it can be edited there


@dataclass(frozen=True)
class Header:
    script: str  # the whole of it
    settings: Mapping[str, Flag]
    end: int  # of the last directive
    heterogeneous: int | None = None  # where the job's second component starts

    def value(self, name: str) -> str | None:
        return self.settings[name].value if name in self.settings else None

    def adding(self, option: str) -> Edit:
        return Edit(range(self.end, self.end), f"\n#SBATCH {option}")

    def is_exclusive(self, machine: Machine) -> bool:
        partitions = set((self.value("partition") or "").split(","))
        by_site = "*" in machine.whole_nodes or partitions.issubset(machine.whole_nodes)
        return by_site or self.value("exclusive") in ("", "topo")  # =user and =mcs still share

    def variables(self, machine: Machine) -> Variables:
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
        if (node := machine.node) and self.is_exclusive(machine):
            cpus = sum(len(core.cpus[: machine.threads_per_core]) for core in node.cores)
            variables.export("SLURM_CPUS_ON_NODE", str(cpus) if cpus == len(node.cpus) else UNKNOWN)
        if gpus := gpu_count(given.get("gpus-per-node") or given.get("gres")):
            variables.export("SLURM_GPUS_ON_NODE", str(gpus))
        return variables


def read_header(text: str) -> Header:
    first_command = _FIRST_COMMAND.search(text)
    assert first_command is not None
    heeded = list(DIRECTIVE.finditer(text, 0, first_command.start()))
    end = heeded[-1].end() if heeded else len(text.partition("\n")[0])
    settings: dict[str, Flag] = {}
    for line in heeded:
        if line[1].lower().split()[:1] in (["hetjob"], ["packjob"]):
            return Header(text, settings, end, line.start())
        try:
            settings |= {setting.name: setting for setting in _settings(line)}
        except RankpinError as error:
            raise RankpinError(f"line {line_at(text, line.start())}: {error}") from error
    return Header(text, settings, end)


def _settings(line: re.Match[str]) -> Iterator[Flag]:
    words = directives.split(line[1])
    for option in SBATCH.parse([word for word, _ in words])[0]:
        first, last = words[option.words[0]][1], words[option.words[-1]][1]
        span = range(line.start(1) + first.start, line.start(1) + last.stop)
        yield Flag(option.name, option.value, span)
