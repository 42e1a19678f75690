"""One srun or mpiexec of a script: its options, wherever they came from, and how to change them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rankpin.jobs.slurm.lint.findings import Edit, Gap
from rankpin.jobs.slurm.lint.header import VARIABLES, Header, Setting, count, gpu_count
from rankpin.jobs.slurm.lint.target import Target
from rankpin.jobs.slurm.options import GPU_BINDINGS, MPIEXEC, PER_TASK_GPUS, SRUN
from rankpin.jobs.slurm.shell.interpreter import Argument, Invocation
from rankpin.jobs.slurm.shell.variables import UNKNOWN

LAUNCHER = re.compile(r"srun|(mpiexec|mpirun)(\.\w+)?")


@dataclass(frozen=True)
class Launch:
    call: Invocation
    position: int
    flags: Mapping[str, Setting]
    variables: Sequence[str]  # NAME=value, as options give them to the ranks
    program: Sequence[Argument]
    header: Header
    target: Target

    @staticmethod
    def of(call: Invocation, header: Header, target: Target) -> Launch:
        name, *arguments = call.argv
        grammar = SRUN if os.path.basename(name.text) == "srun" else MPIEXEC
        options, end = grammar.parse([argument.text for argument in arguments])
        flags = {
            option.name: Setting(option.name, option.value, _span(arguments, option.words))
            for option in options
        }
        given = [option.value for option in options if option.name in ("x", "env", "export")]
        variables = [item for text in given for item in re.split(r",(?=\w+=)", text)]
        return Launch(call, call.shell.site, flags, variables, arguments[end:], header, target)

    @property
    def is_srun(self) -> bool:
        return os.path.basename(self.call.argv[0].text) == "srun"

    @property
    def hides_options(self) -> bool:
        """Whether an unknown word stands where options may, so that none can be called absent."""
        first = self.program[0].text if self.program else ""
        hidden = first.startswith(UNKNOWN) and "/" not in first
        return hidden or any(UNKNOWN in name for name in self.flags)

    def setting(self, name: str) -> Setting | None:
        if name in self.flags or not self.is_srun or name not in VARIABLES:
            return self.flags.get(name)
        if not (value := self.call.environment.value(VARIABLES[name])):
            return None
        return (
            self.header.settings[name] if self.header.value(name) == value else Setting(name, value)
        )

    def value(self, name: str) -> str:
        setting = self.setting(name)
        return setting.value if setting else ""

    def gaps(self) -> Iterator[Gap]:
        if self.hides_options:
            word = self.program[0].word if self.program else None
            yield Gap(self.position, f"any options in {word.text if word else 'an unknown word'}")
        for name in (*VARIABLES, "depth", "bind-to", "map-by"):
            if UNKNOWN in self.value(name) and name not in ("nodes", "ntasks"):
                yield Gap(self.position, f"the value of --{name}")

    @functools.cached_property
    def ranks(self) -> int | None:
        """On the fullest node."""
        total = count(self.value("ntasks"))
        per_node = count(self.value("ntasks-per-node"))
        if mapped := re.match(r"ppr:(\d+):node", self.value("map-by")):
            per_node = count(mapped[1])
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

    def _on_fewest_nodes(self, total: int) -> int | None:
        if per_node := count(self.header.value("ntasks-per-node")):
            return min(total, per_node)
        if not (node := self.target.node) or self.value("nodes"):
            return None
        gpus = total * (gpu_count(self.value("gpus-per-task")) or 0)
        fits = total * (self.cpus_per_rank or 1) <= self.cpus_on_node and gpus <= len(node.gpus)
        return total if fits else None

    @property
    def cpus_per_rank(self) -> int | None:
        """As the script means it, whichever versions of Slurm agree."""
        if not self.is_srun:
            elements = re.search(r"pe=(\d+)", self.value("map-by"), re.IGNORECASE)
            return count(elements[1] if elements else self.value("depth"))
        old = self.call.environment.value("SRUN_CPUS_PER_TASK")
        return count(self.value("cpus-per-task") or old)

    @property
    def exactness(self) -> list[Setting]:
        """Flags that give the step only the CPUs that its tasks ask for."""
        flags = (self.flags.get(name) for name in ("exact", "exclusive"))
        return [flag for flag in flags if flag and not flag.value]

    @property
    def threads_per_core(self) -> int | None:
        """How many of a core's hardware threads count as CPUs; None for all."""
        hints = {"nomultithread": 1, "compute_bound": 1, "multithread": None}
        hinted = hints.get(self.value("hint"), self.target.threads_per_core)
        return count(self.value("threads-per-core")) or hinted

    @property
    def cpus_on_node(self) -> int:
        cores = self.target.node.cores if self.target.node else ()
        return sum(len(core.cpus[: self.threads_per_core]) for core in cores)

    @property
    def has_whole_nodes(self) -> bool:
        job = [count(self.header.value(name)) for name in ("ntasks-per-node", "cpus-per-task")]
        asked = (job[0] or self.ranks or 1) * (job[1] or 1)
        return self.header.is_exclusive(self.target) or 0 < self.cpus_on_node <= asked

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
        if word is None or word == self.call.argv[index - 1].word:
            return []
        return [Edit(range(word.start, word.start), f"{text} ")]


def _span(arguments: Sequence[Argument], words: range) -> range | None:
    first, last = arguments[words[0]], arguments[words[-1]]
    if first.word and last.word and first.alone and last.alone:
        return range(first.word.start, last.word.end) or None
    return None
