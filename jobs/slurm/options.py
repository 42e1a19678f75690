"""Reading the options of sbatch, srun and the MPI launchers, as each of them would."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# With any of these, Slurm gives each task GPUs of its own, and cgroups hide the others from it.
PER_TASK_GPUS = ("gpus-per-task", "ntasks-per-gpu", "tres-per-task")
GPU_BINDINGS = ("gpu-bind", "tres-bind")


@dataclass(frozen=True)
class Option:
    name: str  # the long name, without dashes
    value: str  # empty for a switch
    words: range  # where it stands among the arguments


@dataclass(frozen=True)
class Grammar:
    """Options that take a value unless they are listed here as switches, or the other way round."""

    aliases: Mapping[str, str]  # as written, without dashes -> long name
    switches: frozenset[str] = frozenset()  # these take a value only after `=`
    values: Mapping[str, int] = field(default_factory=dict)  # if given, all others are switches
    getopt: bool = True  # -c4 and -lK; otherwise one dash is as good as two

    def parse(self, arguments: Sequence[str]) -> tuple[list[Option], int]:
        """The options that `arguments` begin with, and the index of the first word after them."""
        options: list[Option] = []
        start = 0
        while start < len(arguments) and arguments[start].startswith("-"):
            if arguments[start] == "--":
                return options, start + 1
            *switches, (name, value) = self._split(arguments[start])
            end = start + 1 + (self._arity(name) if value is None else 0)
            following = " ".join(arguments[start + 1 : end])
            if name == "env" and value is None and "=" not in following:  # Hydra: -genv NAME VALUE
                following, end = "=".join(arguments[start + 1 : end + 1]), end + 1
            words = range(start, min(end, len(arguments)))
            options += [Option(switch, "", words) for switch, _ in switches]
            options.append(Option(name, value or following, words))
            start = words.stop
        return options, start

    def _split(self, word: str) -> list[tuple[str, str | None]]:
        if word.startswith("--") or not self.getopt or len(word) == 1:
            name, joined, value = word.lstrip("-").partition("=")
            return [(self._long_name(name), value if joined else None)]
        name, rest = self.aliases.get(word[1], word[1]), word[2:]
        if rest[:1].isalpha() and not self._arity(name):
            return [(name, None), *self._split(f"-{rest}"[:64])]
        return [(name, rest or None)]

    def _long_name(self, written: str) -> str:
        known = {*self.aliases.values(), *self.switches, *self.values}
        if written in self.aliases or written in known or not self.getopt:
            return self.aliases.get(written, written)
        longer = [name for name in known if name.startswith(written)]
        return longer[0] if len(longer) == 1 and len(written) > 5 else written

    def _arity(self, name: str) -> int:
        return self.values.get(name, 0) if self.values else int(name not in self.switches)


def count(text: str | None) -> int | None:
    return int(text) or None if text and re.fullmatch(r"[0-9]{1,9}", text) else None


def gpu_count(text: str | None) -> int | None:
    """From 4, a100:4, gpu:a100:4 or gres/gpu=4."""
    return count(re.split("[:=]", text)[-1]) if text and "," not in text else None


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())


_SLURM_ALIASES = _pairs(
    "A:account C:constraint D:chdir G:gpus J:job-name N:nodes S:core-spec a:array c:cpus-per-task"
    " m:distribution n:ntasks o:output p:partition q:qos t:time cpu_bind:cpu-bind"
    " mem_bind:mem-bind tasks-per-node:ntasks-per-node tasks:ntasks"
)
_SLURM_SWITCHES = _names(
    "E H I K O Q V X Z h k l s u v async bcast compress consolidate-segments contiguous"
    " disable-status exact exclusive external-launcher get-user-env help hold ignore-pbs"
    " immediate interactive kill-on-bad-exit label multi-prog nice no-allocate no-kill no-requeue"
    " oom-kill-step overcommit overlap oversubscribe parsable preserve-env propagate pty quiet"
    " quit-on-interrupt reboot requeue resv-ports send-libs spread-job spread-segments stepmgr"
    " test-only unbuffered usage use-min-nodes verbose version wait-for-children whole x11"
    " container-mount-home container-readonly container-remap-root container-writable"
    " no-container-entrypoint no-container-mount-home no-container-remap-root"
)
SRUN = Grammar(_SLURM_ALIASES, _SLURM_SWITCHES)
SBATCH = Grammar(_SLURM_ALIASES, _SLURM_SWITCHES | {"W", "wait"})

# PALS, Hydra and Open MPI all answer to mpiexec, and their options do not collide.
MPIEXEC = Grammar(
    _pairs(
        "n:ntasks np:ntasks ppn:ntasks-per-node npernode:ntasks-per-node N:ntasks-per-node"
        " perhost:ntasks-per-node d:depth rf:rankfile genv:env"
    ),
    values=dict.fromkeys(
        _names(
            "ntasks ntasks-per-node depth cpu-bind mem-bind gpu-bind bind-to map-by rank-by"
            " membind rankfile env envlist genvlist x H f host hosts hostfile machinefile wdir wd"
            " path prefix launcher bootstrap iface pmi cpu-set cpu-list output-filename timeout"
        ),
        1,
    )
    | dict.fromkeys(("mca", "gmca", "prtemca", "pmixmca"), 2),
    getopt=False,
)
NUMACTL = Grammar(
    _pairs("C:physcpubind N:cpunodebind m:membind p:preferred P:preferred-many i:interleave")
    | {"cpubind": "cpunodebind"},
    frozenset({"a", "all", "b", "balancing", "l", "localalloc"}),
)
TASKSET = Grammar({"c": "cpu-list"}, frozenset({"a", "all-tasks", "cpu-list"}))
ENV = Grammar(_pairs("u:unset C:chdir"), _names("i v ignore-environment debug"))
