"""What rankpin must know of a launcher. Each has a module here, and a line in `registry`."""

import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from rankpin.common import procfs
from rankpin.common.errors import RankpinError
from rankpin.common.shell import without_bare_colons
from rankpin.jobs.launchers.dialect import Dialect
from rankpin.jobs.launchers.exports import Exporter
from rankpin.jobs.launchers.mpi import Mpi
from rankpin.jobs.launchers.ordering import local_ranks_variable
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding.local_rank import LauncherEnv

# -P keeps the working directory, which may hold anything, off the module path.
RANKPIN = (sys.executable, "-P", "-m", "rankpin.cli")
MPIEXEC = ("mpiexec", "mpirun")


@dataclass(frozen=True)
class Command:
    """What to run, with the changes to the caller's variables that it needs (None unsets)."""

    argv: tuple[str, ...]
    changes: Mapping[str, str | None] = field(default_factory=dict)

    def environment(self) -> dict[str, str]:
        # Under the C locale Python sets LC_CTYPE for itself, which no rank should inherit.
        original = procfs.environment("self") or os.environ
        merged = {**os.environ, "LC_CTYPE": original.get("LC_CTYPE"), **self.changes}
        return {name: value for name, value in merged.items() if value is not None}


@dataclass(frozen=True)
class Launcher(ABC):
    """A subclass describes a kind of launcher; an instance is one that is installed."""

    kind: ClassVar[str]  # its value of --launcher
    programs: ClassVar[tuple[str, ...]]
    env: ClassVar[LauncherEnv]  # the variables that it gives each rank
    job_variable: ClassVar[str] = ""  # a scheduler's launcher is used wherever this is set
    banner: ClassVar[str] = ""  # an MPI's is told from its namesakes by what --version prints
    starts: ClassVar[tuple[Mpi, ...]] = ()  # the MPIs whose own launcher it is
    host_lists: ClassVar[tuple[str, ...]] = ()  # variables that hand it more nodes than this one
    exports: ClassVar[tuple[tuple[str, Exporter], ...]] = ()  # each with its `plan --format`
    follows_orders: ClassVar[bool] = False  # whether its `arguments` heed a shape's rank order
    dialect: ClassVar[Dialect | None] = None  # without one, lint says that it cannot evaluate it

    path: str
    mpi: Mpi | None = None  # what the ranks will load, where that is known
    extra: tuple[str, ...] = ()  # the user's own arguments for it
    wrapper: tuple[str, ...] = ()  # a command that each rank starts through

    @abstractmethod
    def flags(self, shape: JobShape) -> list[str]:
        """Those that start `shape` with every rank unbound."""

    def arguments(self, shape: JobShape) -> list[str]:
        """All that stands between the launcher's name and the program."""
        return [*self.flags(shape), *self.extra]

    def variables(self) -> Mapping[str, str | None]:
        """Changes to the caller's variables, to the same end. None unsets."""
        return {}

    def command(
        self, shape: JobShape, program: Sequence[str], placement: Sequence[str] | None = ()
    ) -> Command:
        """Start `program` through `rankpin exec PLACEMENT`, or unbound if `placement` is None."""
        binder = () if placement is None else (*RANKPIN, "exec", *placement, "--")
        rank = without_bare_colons((*self.wrapper, *binder, *program))
        if shape.order and not self.follows_orders:
            raise RankpinError(
                f"--rank-order cannot be applied under {self.kind}; for Cray MPICH, write"
                " MPICH_RANK_ORDER with `rankpin order --format cray`"
            )
        table = local_ranks_variable(shape.order, self.env) if shape.order else {}
        argv = (self.typed_name, *self.arguments(shape), *rank)
        return Command(argv, {**self.variables(), **table})

    @property
    def typed_name(self) -> str:
        """Its name where PATH finds it, and otherwise its path."""
        name = os.path.basename(self.path)
        return name if shutil.which(name) == self.path else self.path
