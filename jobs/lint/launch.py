"""One srun or mpiexec of a script: its options, wherever they came from, and how to change them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rankpin.jobs.lint.bash.interpreter import Argument, Invocation
from rankpin.jobs.lint.bash.tree import Word
from rankpin.jobs.lint.bash.variables import UNKNOWN
from rankpin.jobs.lint.findings import Edit, Gap
from rankpin.jobs.lint.header import VARIABLES, Header, Setting
from rankpin.jobs.lint.spelling import span_of
from rankpin.jobs.lint.target import Target
from rankpin.jobs.slurm.options import (
    GPU_BINDINGS,
    MPIEXEC,
    PER_TASK_GPUS,
    SRUN,
    Option,
    count,
    gpu_count,
)

LAUNCHER = re.compile(r"srun|(mpiexec|mpirun)(\.\w+)?")
MPI_LOCAL_RANKS = (
    *("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "PMI_LOCAL_RANK"),
    "MV2_COMM_WORLD_LOCAL_RANK",
)
_ANY_MPI_LOCAL_RANK = "${OMPI_COMM_WORLD_LOCAL_RANK:-${MPI_LOCALRANKID:-$PALS_LOCAL_RANKID}}"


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
        flags = {option.name: spelled(option, call) for option in options}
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
        if self.is_srun:
            return "$SLURM_LOCALID"
        text = re.sub(r"(?m)^[ \t]*#.*", "", self.call.shell.world.sources.text)
        used = [name for name in MPI_LOCAL_RANKS if name in text]
        return f"${used[0]}" if len(used) == 1 else _ANY_MPI_LOCAL_RANK

    def expands(self, word: Word) -> bool:
        """Whether the batch shell expands `word`, once, rather than a wrapper in each rank."""
        assignments = (variable.origin for variable in self.call.environment.values())
        return word in assignments or any(argument.word == word for argument in self.program)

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
        if word and word != self.call.argv[index - 1].word:
            return [Edit(range(word.start, word.start), f"{text} ")]
        # A variable holds the command, so look there for the last option or the launcher's name.
        last = max(i for i in range(index) if i == 0 or self.call.argv[i].text.startswith("-"))
        span = span_of(self.call.argv[last:index], self.call.shell.variables)
        return [Edit(range(span.stop, span.stop), f" {text}")] if span else []


def spelled(option: Option, call: Invocation) -> Setting:
    """An option of `call`, with its place."""
    arguments = call.argv[1 + option.words.start : 1 + option.words.stop]
    return Setting(option.name, option.value, span_of(arguments, call.shell.variables))
