"""What lint must know of a launcher: how its command line reads, and what that does to ranks."""

import operator
from collections.abc import Mapping, Sequence
from typing import ClassVar

from rankpin.common.getopt import Grammar, count, names, pairs
from rankpin.common.grouping import grouped
from rankpin.jobs.launchers import rank_lists
from rankpin.jobs.launchers.exports import CpuSets
from rankpin.jobs.launchers.rank_lists import Ids, ListSyntax
from rankpin.mapper.node import Node

Options = Mapping[str, str]  # by long name; launchers share srun's names where they mean the same

_LEVELS = {
    "core": "cpus",
    "l3cache": "l3",
    "numa": "numa",
    "socket": "package",
    "package": "package",
}


class Dialect:
    grammar: ClassVar[Grammar]
    cpu_option: ClassVar[str] = "cpu-bind"
    lists: ClassVar[tuple[ListSyntax, ...]] = ()
    mentions: ClassVar[str] = ""  # a pattern for what a script that uses it tends to say
    option_variables: ClassVar[tuple[tuple[str, str], ...]] = ()  # each with its option
    # Beside those of its LauncherEnv:
    rank_variables: ClassVar[tuple[str, ...]] = ()
    size_variables: ClassVar[tuple[str, ...]] = ()

    def recognised(self, arguments: Sequence[str]) -> int:
        """How much of a command line is in this dialect, which tells one mpiexec from another."""
        options, _ = self.grammar.parse(arguments)
        known = [option for option in options if option.name in self.grammar.values]
        return len(known) + sum(1 for option in known if self.rank_list(option.value)[0])

    def rank_list(self, value: str) -> tuple[str, list[Ids] | None]:
        """The kind of list in an option's value, and its entries if they are readable."""
        return rank_lists.parse(value, self.lists)

    def ranks_per_node(self, options: Options, node: Node | None) -> int | None:
        return count(options.get("ntasks-per-node"))

    def spreads_over_nodes(self, options: Options) -> bool:
        """Whether consecutive ranks go to different nodes."""
        return False

    def cpus_per_rank(self, options: Options) -> int | None:
        return None

    def bind(self, options: Options, node: Node, ranks: int, total: int) -> Sequence[Ids] | None:
        """The CPUs of a node's `ranks`, of `total`, where no list names them; None if unknown."""
        return None

    def assumption(self, options: Options) -> str:
        """The defaults that `bind` counts on, which another version or site may not have."""
        return ""

    def width_flags(self, options: Options, node: Node, cores: int) -> tuple[Options, int]:
        """Flags, by option, that give each rank `cores` cores, and the CPUs that it then has."""
        return {}, 0

    def cpu_flag(self, cpus: CpuSets, kind: str) -> str | None:
        """The flag that gives the ranks `cpus`, in a list of this kind if possible."""
        return None

    def memory_flag(self, domains: CpuSets, preferred: bool) -> str | None:
        return None


class UnboundDialect(Dialect):
    """That of no launcher: a program that the batch shell starts has all of the job's CPUs."""

    def bind(self, options: Options, node: Node, ranks: int, total: int) -> Sequence[Ids]:
        return [node.cpus] * ranks


def hwloc_objects(node: Node, level: str) -> list[Ids] | None:
    """The CPUs of each object at a level, under the name that MPI launchers give it."""
    if level == "hwthread":
        return [frozenset({cpu}) for core in node.cores for cpu in core.cpus]
    if level not in _LEVELS:
        return None
    objects = grouped(node.cores, operator.attrgetter(_LEVELS[level])).values()
    return [frozenset(cpu for core in cores for cpu in core.cpus) for cores in objects]


def mpiexec_grammar(aliases: str, options: str, **arities: int) -> Grammar:
    """Every mpiexec takes one dash as two. `options` take one value, and all others none."""
    values = dict.fromkeys(names(f"ntasks ntasks-per-node host hostfile wdir {options}"), 1)
    return Grammar(pairs(f"n:ntasks np:ntasks {aliases}"), values=values | arities, getopt=False)
