"""One srun or mpiexec of a script: its options, wherever they came from, and how to change them."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rankpin.common.getopt import count
from rankpin.jobs.launchers.dialect import Dialect, Options
from rankpin.jobs.launchers.launcher import Launcher
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.lint.bash.interpreter import Argument, Invocation
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.bash.tree import Word
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.prediction.command_line import (
    COMMENT,
    PLACING_OPTIONS,
    CommandLine,
    launchers_called,
    read_command_line,
    span_of,
)
from rankpin.jobs.lint.prediction.header import Flag, Header
from rankpin.jobs.lint.prediction.job import VARIABLES, BatchJob
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.jobs.slurm.model.allocation import Allocation, allocate_step
from rankpin.jobs.slurm.model.request import HINT_RIVALS, TaskRequest
from rankpin.jobs.slurm.options import gpu_count, gpus_on_node
from rankpin.mapper.node import Gpu

_OTHER_SCHEDULER = re.compile(r"(?m)^#(PBS|BSUB|\$ )")


@dataclass(frozen=True)
class JobStep:
    """An srun or mpiexec, or else a program that the batch shell starts as the job's one task."""

    call: Invocation
    position: int
    job: BatchJob
    line: CommandLine

    @staticmethod
    def of(call: Invocation, position: int, job: BatchJob) -> JobStep:
        step = JobStep(call, position, job, read_command_line(call, job))
        if job.machine.slurm.whole_nodes is None and job.counts_only_nodes and job.may_share_nodes:
            cpus = (step.ranks or 1) * (step.cpus_per_rank or 1)
            if job.allocation and cpus > job.allocation.cpu_count and not step.cpu_list[0]:
                return replace(step, job=replace(job, presumed_whole=True))
        return step

    @property
    def dialect(self) -> Dialect:
        return self.line.dialect

    @property
    def flags(self) -> Mapping[str, Flag]:
        return self.line.flags

    @property
    def program(self) -> Sequence[Argument]:
        return self.line.program

    @property
    def header(self) -> Header:
        return self.job.header

    @property
    def machine(self) -> Machine:
        return self.job.machine

    @property
    def launchers(self) -> list[type[Launcher]]:
        """Which mpiexec a job finds depends on its modules, so ranks get the variables of all."""
        return launchers_called(self.call.argv[0].text)

    @property
    def rank_variables(self) -> list[str]:
        dialects = filter(None, (launcher.dialect for launcher in self.launchers))
        more = [name for dialect in dialects for name in dialect.rank_variables]
        return [*(launcher.env.rank for launcher in self.launchers), *more]

    @property
    def is_srun(self) -> bool:
        return os.path.basename(self.call.argv[0].text) == "srun"

    @property
    def hides_options(self) -> bool:
        """Whether no option can be called absent."""
        return bool(self.line.hidden)

    @property
    def unknown_options(self) -> list[str]:
        """Those that bear on where ranks go, and whose value only the run would tell."""
        counts = ("nodes", "ntasks")  # these matter only through `ranks`
        bearing = (name for name in PLACING_OPTIONS if name not in counts)
        return [name for name in bearing if UNKNOWN in self.options.get(name, "")]

    def value(self, name: str) -> str:
        return self.options.get(name, "")

    @functools.cached_property
    def options(self) -> Options:
        """Its flags, over what it takes from the environment."""
        variables = dict(VARIABLES if self.is_srun else self.dialect.option_variables)
        if self.is_srun and not self.machine.slurm.srun_inherits_cpus:
            variables["cpus-per-task"] = "SRUN_CPUS_PER_TASK"
        values = ((name, self.call.environment.value(each)) for name, each in variables.items())
        inherited = {name: value for name, value in values if value}
        flags = {name: flag.value for name, flag in self.flags.items()}
        options = inherited | flags
        if any(name in (flags if "hint" in flags else options) for name in HINT_RIVALS):
            options.pop("hint", None)
        return options

    @property
    def binding(self) -> str:
        return self.value(self.dialect.cpu_option)

    @functools.cached_property
    def cpu_list(self) -> tuple[str, list[Ids] | None]:
        return self.dialect.rank_list(self.binding)

    @property
    def names_cpus(self) -> bool:
        return bool(self.cpu_list[0]) and "ldom" not in self.cpu_list[0]

    @property
    def total(self) -> int | None:
        """The ranks on all nodes."""
        if "ntasks" in self.options:
            return count(self.value("ntasks"))
        return self.ranks * self.nodes if self.ranks and self.nodes else None

    @property
    def nodes(self) -> int | None:
        """How many of the job's nodes get ranks."""
        nodes = count(self.value("nodes").partition("-")[0]) if self.is_srun else self.job.nodes
        total = count(self.value("ntasks"))
        if not self.launchers:
            return 1
        if not total or not nodes:
            return nodes
        return min(nodes, total if self.is_srun else math.ceil(total / (self.ranks or 1)))

    @functools.cached_property
    def ranks(self) -> int | None:
        """The tasks on the fullest node."""
        if not self.launchers:
            return 1
        total = count(self.value("ntasks"))
        per_node = self.dialect.ranks_per_node(self.options, self.machine.node)
        if not self.is_srun:
            return min(per_node, total or per_node) if per_node else self._ranks_by_slots(total)
        nodes = count(self.value("nodes"))
        if per_node and ("ntasks-per-node" in self.flags or "ntasks" not in self.flags):
            return min(per_node, math.ceil(total / (nodes or 1))) if total else per_node
        if total:
            return math.ceil(total / nodes) if nodes else self._on_one_node(total)
        counts = ("ntasks", "ntasks-per-node", "ntasks-per-gpu")
        return 1 if nodes and not any(map(self.value, counts)) else None

    def _ranks_by_slots(self, total: int | None) -> int | None:
        """An MPI's launcher fills a node's slots before it goes on to the next."""
        slots, nodes = self.job.slots_per_node, self.job.nodes
        if "hostfile" in self.flags or "host" in self.flags or "rankfile" in self.flags:
            return total if nodes == 1 else None
        if not total:
            return None if "ntasks" in self.flags else slots
        if not nodes:
            return min(total, slots) if slots else self._on_one_node(total)
        even = math.ceil(total / nodes)
        if nodes == 1 or self.dialect.spreads_over_nodes(self.options):
            return even
        return max(even, min(total, slots)) if slots else None

    def _on_one_node(self, total: int) -> int | None:
        """Where nothing says how many nodes there are, ranks that fit on one are taken to be."""
        job = self.job.allocation
        if not job or self.value("nodes") or _OTHER_SCHEDULER.search(self.header.script):
            return 1 if total == 1 else None
        gpus = total * (gpu_count(self.value("gpus-per-task")) or 0)
        fits = total * (self.cpus_per_rank or 1) <= job.cpu_count and gpus <= len(job.gpus)
        return total if fits else None

    @property
    def first_rank(self) -> int:
        """Of the node that is judged: the second if it is as full, where global ranks differ."""
        size, total = self.ranks or 0, count(self.value("ntasks")) or 0
        return 0 if total < 2 * size or self.dialect.spreads_over_nodes(self.options) else size

    @functools.cached_property
    def allocation(self) -> Allocation | None:
        """Its share of the node. Only srun takes less than the job has."""
        job = self.job.allocation
        if not self.is_srun or not job:
            return job
        if not self.ranks:
            return None
        gpus = gpus_on_node(self.options, self.nodes, self.ranks) or job.request.gpus
        return allocate_step(job, TaskRequest.of(self.options, self.ranks, gpus))

    @property
    def gpus(self) -> tuple[Gpu, ...] | None:
        """Those that its ranks have between them; all of the node's if it asks for none."""
        held = self.allocation or self.job.allocation
        if held and held.gpus:
            return held.gpus
        return self.machine.node.gpus if self.machine.node else None

    @property
    def asks_for_gpus(self) -> bool:
        return bool(self.job.gpus_per_node or gpus_on_node(self.options, 1, 1))

    @property
    def gpus_per_task(self) -> int | None:
        """How many a task sees, as far as the options alone tell."""
        return gpu_count(self.value("gpus-per-task")) or self.job.gpus_per_node

    @property
    def gpu_binding(self) -> str:
        """The value of --gpu-bind, or the one that other options imply; empty for none."""
        if self.is_srun and self.ranks == 1:
            return ""  # slurmd gives a node's only task all of the step's GPUs
        given = self.value("gpu-bind") or self.value("tres-bind").partition("gpu:")[2]
        if given := given.removeprefix("verbose").removeprefix(","):
            return "" if given == "none" else given
        if per_gpu := self.value("ntasks-per-gpu"):
            return f"single:{per_gpu}"
        per_task = self.value("gpus-per-task") or self.value("tres-per-task").partition("gpu")[2]
        return f"per_task:{gpu_count(per_task)}" if gpu_count(per_task) else ""

    @property
    def local_rank(self) -> str:
        """How a wrapper says it. Only the script's own wording shows whose mpiexec this is."""
        text = COMMENT.sub("", self.call.shell.context.sources.text)
        if len(used := [name for name in self.rank_variables if name in text]) == 1:
            return f"${used[0]}"
        *others, last = (launcher.env.rank for launcher in self.launchers)
        return "".join(f"${{{name}:-" for name in others) + f"${last}" + "}" * len(others)

    def expands(self, word: Word) -> bool:
        """Whether the batch shell expands `word`, once, rather than a wrapper in each rank."""
        assignments = (variable.origin for variable in self.call.environment.values())
        return word in assignments or any(argument.word == word for argument in self.program)

    @property
    def cpus_per_rank(self) -> int | None:
        return self.dialect.cpus_per_rank(self.options)

    @property
    def exactness(self) -> list[Flag]:
        """Flags that give the step only the CPUs that its tasks ask for."""
        flags = (self.flags.get(name) for name in ("exact", "exclusive"))
        return [flag for flag in flags if flag and not flag.value]

    @property
    def cpus_per_core(self) -> int:
        """How many of a core's hardware threads count as CPUs."""
        held = self.allocation or self.job.allocation
        return held.cpus_per_core if held else 1

    @property
    def cpus_on_node(self) -> int:
        return len(self.machine.node.cores) * self.cpus_per_core if self.machine.node else 0

    @property
    def picks_gpus(self) -> bool:
        """Whether Slurm gives each rank GPUs of its own."""
        return self.is_srun and bool(self.gpu_binding)

    @property
    def confines_ranks(self) -> bool:
        """Whether a rank can open no GPU but its own."""
        shares = "allow-task-sharing" in self.value("gres-flags")
        return self.picks_gpus and not shares and self.machine.slurm.confines_gpus is not False

    def with_flag(self, name: str, text: str) -> list[Edit]:
        """Edits that make `text` the option `name`; none if the line is assembled elsewhere."""
        if name in self.flags and (span := self.flags[name].span):
            return [Edit(span, text)]
        return self.before_program(text)  # of two flags, the later wins

    def before_program(self, text: str) -> list[Edit]:
        index = len(self.call.argv) - len(self.program)
        if not index:
            word = self.program[0].word
            return [Edit(range(word.start, word.start), f"{text} ")] if word else []
        if self.call.argv[index - 1].text == "--" and text.startswith("-"):
            index -= 1
        word = self.call.argv[index].word if self.program else None
        if word and word != self.call.argv[index - 1].word:
            return [Edit(range(word.start, word.start), f"{text} ")]
        # A variable holds the command, so look there for the last option or the launcher's name.
        last = max(i for i in range(index) if i == 0 or self.call.argv[i].text.startswith("-"))
        span = span_of(self.call.argv[last:index], self.call.shell.variables)
        return [Edit(range(span.stop, span.stop), f" {text}")] if span else []
