"""One srun or mpiexec of a script: its options, wherever they came from, and how to change them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rankpin.common.getopt import ParsedOption, count
from rankpin.jobs.launchers.dialect import Dialect, Options
from rankpin.jobs.launchers.launcher import Launcher
from rankpin.jobs.launchers.rank_lists import Ids
from rankpin.jobs.launchers.registry import LAUNCHERS
from rankpin.jobs.lint.bash.interpreter import Argument, Invocation
from rankpin.jobs.lint.bash.sources import Edit
from rankpin.jobs.lint.bash.tree import Word
from rankpin.jobs.lint.bash.variables import UNKNOWN, Variables
from rankpin.jobs.lint.prediction.header import VARIABLES, Flag, Header
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.jobs.slurm.options import GPU_BINDINGS, PER_TASK_GPUS, gpu_count


def launchers_called(program: str) -> list[type[Launcher]]:
    """Those that lint can read. Several answer to mpiexec, with or without a suffix."""
    name = os.path.basename(program).partition(".")[0]
    return [each for each in LAUNCHERS.values() if each.dialect and name in each.programs]


@dataclass(frozen=True)
class JobStep:
    call: Invocation
    position: int
    dialect: Dialect
    flags: Mapping[str, Flag]
    variables: Sequence[str]  # NAME=value, as options give them to the ranks
    program: Sequence[Argument]
    header: Header
    machine: Machine

    @staticmethod
    def of(call: Invocation, header: Header, machine: Machine) -> JobStep:
        name, *arguments = call.argv
        words = [argument.text for argument in arguments]
        dialects = filter(None, (launcher.dialect for launcher in launchers_called(name.text)))
        dialect = max(dialects, key=lambda each: each.recognised(words))
        options, end = dialect.grammar.parse(words)
        flags = {option.name: spelled(option, call) for option in options}
        given = [option.value for option in options if option.name in ("x", "env", "export")]
        variables = [item for text in given for item in re.split(r",(?=\w+=)", text)]
        return JobStep(
            call, call.shell.site, dialect, flags, variables, arguments[end:], header, machine
        )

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
        """Whether an unknown word stands where options may, so that none can be called absent."""
        first = self.program[0].text if self.program else ""
        hidden = first.startswith(UNKNOWN) and "/" not in first
        return hidden or any(UNKNOWN in name for name in self.flags)

    def setting(self, name: str) -> Flag | None:
        if name in self.flags or not self.is_srun or name not in VARIABLES:
            return self.flags.get(name)
        if not (value := self.call.environment.value(VARIABLES[name])):
            return None
        return self.header.settings[name] if self.header.value(name) == value else Flag(name, value)

    def value(self, name: str) -> str:
        setting = self.setting(name)
        return setting.value if setting else ""

    @functools.cached_property
    def options(self) -> Options:
        return {name: self.value(name) for name in (*VARIABLES, *self.flags)}

    @property
    def binding(self) -> str:
        return self.value(self.dialect.cpu_option)

    @functools.cached_property
    def cpu_list(self) -> tuple[str, list[Ids] | None]:
        return self.dialect.rank_list(self.binding)

    @functools.cached_property
    def ranks(self) -> int | None:
        """On the fullest node."""
        total = count(self.value("ntasks"))
        per_node = self.dialect.ranks_per_node(self.options)
        if per_node and ("ntasks-per-node" in self.flags or "ntasks" not in self.flags):
            return min(per_node, total or per_node)
        job_nodes = self.call.environment.value(VARIABLES["nodes"])
        nodes = count(self.value("nodes") or job_nodes)
        if total:
            return -(-total // nodes) if nodes else self._on_fewest_nodes(total)
        if not self.is_srun:
            return count(self.header.value("ntasks-per-node"))
        counted = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "gpus-per-task")
        return 1 if nodes and not any(map(self.value, counted)) else None

    @property
    def first_rank(self) -> int:
        """Of the node that is judged: the second if it is as full, where global ranks differ."""
        size, total = self.ranks or 0, count(self.value("ntasks")) or 0
        in_blocks = re.split("[:,]", self.value("distribution"))[0] in ("", "*", "block")
        by_node = "rank-by" in self.flags or self.value("map-by").startswith("node")
        return size if total >= 2 * size and in_blocks and not by_node else 0

    @property
    def local_rank(self) -> str:
        """How a wrapper says it. Only the script's own wording shows whose mpiexec this is."""
        text = re.sub(r"(?m)^[ \t]*#.*", "", self.call.shell.context.sources.text)
        if len(used := [name for name in self.rank_variables if name in text]) == 1:
            return f"${used[0]}"
        *others, last = (launcher.env.rank for launcher in self.launchers)
        return "".join(f"${{{name}:-" for name in others) + f"${last}" + "}" * len(others)

    def expands(self, word: Word) -> bool:
        """Whether the batch shell expands `word`, once, rather than a wrapper in each rank."""
        assignments = (variable.origin for variable in self.call.environment.values())
        return word in assignments or any(argument.word == word for argument in self.program)

    def _on_fewest_nodes(self, total: int) -> int | None:
        if per_node := count(self.header.value("ntasks-per-node")):
            return min(total, per_node)
        if not (node := self.machine.node) or self.value("nodes"):
            return None
        gpus = total * (gpu_count(self.value("gpus-per-task")) or 0)
        fits = total * (self.cpus_per_rank or 1) <= self.cpus_on_node and gpus <= len(node.gpus)
        return total if fits else None

    @property
    def cpus_per_rank(self) -> int | None:
        """As the script means it, whichever versions of Slurm agree."""
        old = self.call.environment.value("SRUN_CPUS_PER_TASK") if self.is_srun else None
        return self.dialect.cpus_per_rank(self.options) or count(old)

    @property
    def exactness(self) -> list[Flag]:
        """Flags that give the step only the CPUs that its tasks ask for."""
        flags = (self.flags.get(name) for name in ("exact", "exclusive"))
        return [flag for flag in flags if flag and not flag.value]

    @property
    def threads_per_core(self) -> int | None:
        """How many of a core's hardware threads count as CPUs; None for all."""
        hints = {"nomultithread": 1, "compute_bound": 1, "multithread": None}
        hinted = hints.get(self.value("hint"), self.machine.threads_per_core)
        return count(self.value("threads-per-core")) or hinted

    @property
    def cpus_on_node(self) -> int:
        cores = self.machine.node.cores if self.machine.node else ()
        return sum(len(core.cpus[: self.threads_per_core]) for core in cores)

    @property
    def has_whole_nodes(self) -> bool:
        job = [count(self.header.value(name)) for name in ("ntasks-per-node", "cpus-per-task")]
        asked = (job[0] or self.ranks or 1) * (job[1] or 1)
        return self.header.is_exclusive(self.machine) or 0 < self.cpus_on_node <= asked

    @property
    def picks_gpus(self) -> bool:
        """Whether Slurm gives each rank GPUs of its own."""
        unbound = any("none" in self.value(name) for name in GPU_BINDINGS)
        return not unbound and any(map(self.isolates_by, PER_TASK_GPUS + GPU_BINDINGS))

    def isolates_by(self, name: str) -> bool:
        value = self.value(name) if self.is_srun else ""
        return "gpu" in value if name.startswith("tres") else value not in ("", "0", UNKNOWN)

    def with_flag(self, name: str, text: str) -> list[Edit]:
        """Edits that make `text` the option `name`; none if the line is assembled elsewhere."""
        if name in self.flags and (span := self.flags[name].span):
            return [Edit(span, text)]
        return self.before_program(text)  # of two flags, the later wins

    def before_program(self, text: str) -> list[Edit]:
        index = len(self.call.argv) - len(self.program)
        if self.call.argv[index - 1].text == "--" and text.startswith("-"):
            index -= 1
        word = self.call.argv[index].word if self.program else None
        if word and word != self.call.argv[index - 1].word:
            return [Edit(range(word.start, word.start), f"{text} ")]
        # A variable holds the command, so look there for the last option or the launcher's name.
        last = max(i for i in range(index) if i == 0 or self.call.argv[i].text.startswith("-"))
        span = span_of(self.call.argv[last:index], self.call.shell.variables)
        return [Edit(range(span.stop, span.stop), f" {text}")] if span else []


def spelled(option: ParsedOption, call: Invocation) -> Flag:
    """An option of `call`, with its place."""
    arguments = call.argv[1 + option.words.start : 1 + option.words.stop]
    return Flag(option.name, option.value, span_of(arguments, call.shell.variables))


def span_of(arguments: Sequence[Argument], variables: Variables) -> range | None:
    """Where these consecutive arguments stand: in the command, or in one variable's assignment."""
    first, last = arguments[0], arguments[-1]
    if first.word and last.word and first.alone and last.alone:
        return range(first.word.start, last.word.end) or None
    words = r"\s+".join(re.escape(argument.text) for argument in arguments)
    pattern = re.compile(rf"""(?<=[\s"'(]){words}(?=[\s"')])""")
    spans = [
        range(origin.start + found.start(), origin.start + found.end())
        for origin in filter(None, (variable.origin for variable in variables.values()))
        for found in pattern.finditer(origin.text)
    ]
    return spans[0] if len(spans) == 1 else None
