"""Launchers that run inside a task and start a worker for each GPU."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rankpin.common.getopt import Grammar, count, names, pairs
from rankpin.jobs.lint.bash.interpreter import Argument
from rankpin.jobs.lint.bash.variables import UNKNOWN

# Each takes `_` for `-` in an option's name.
_TORCHRUN = Grammar(
    pairs("m:module"),
    names("module standalone no-python run-path use-env virtual-local-rank"),
    getopt=False,
)
_ACCELERATE = Grammar(
    pairs("m:module q:quiet"),
    names(
        "module quiet cpu multi-gpu tpu debug no-python use-deepspeed use-fsdp use-megatron-lm"
        " same-network enable-cpu-affinity"
    ),
    getopt=False,
)
_DEEPSPEED = Grammar(
    pairs("H:hostfile i:include e:exclude num-accelerators:num-gpus"),
    names(
        "module no-python no-local-rank no-ssh no-ssh-check force-multi save-pid elastic-training"
        " bind-cores-to-rank"
    ),
    getopt=False,
)
# By the words that start one: a program, a module of Python's, or a program and its command.
_LAUNCHERS = {
    ("torchrun",): ("torchrun", _TORCHRUN),
    ("-m", "torch.distributed.run"): ("torchrun", _TORCHRUN),
    ("-m", "torch.distributed.launch"): ("torchrun", _TORCHRUN),
    ("accelerate", "launch"): ("accelerate", _ACCELERATE),
    ("accelerate-launch",): ("accelerate", _ACCELERATE),
    ("-m", "accelerate.commands.launch"): ("accelerate", _ACCELERATE),
    ("deepspeed",): ("deepspeed", _DEEPSPEED),
    ("-m", "deepspeed.launcher.runner"): ("deepspeed", _DEEPSPEED),
}
_BINDING_OPTIONS = ("numa-binding", "enable-cpu-affinity", "bind-cores-to-rank")
_GPU_OPTIONS = ("gpu-ids", "include", "exclude", "virtual-local-rank")


@dataclass(frozen=True)
class WorkerLauncher:
    name: str
    options: dict[str, str]
    program: Sequence[Argument]

    @property
    def binds_workers(self) -> bool:
        return any(name in self.options for name in _BINDING_OPTIONS)

    @property
    def picks_gpus(self) -> bool:
        """Whether a worker's GPU is some other than that of its local rank."""
        return any(self.options.get(name, "all") != "all" for name in _GPU_OPTIONS)

    @property
    def reaches_other_nodes(self) -> bool:
        return "hostfile" in self.options or "deepspeed-hostfile" in self.options

    @property
    def limits_threads(self) -> bool:
        """To one, where OMP_NUM_THREADS is unset. accelerate starts workers through torchrun."""
        return self.name != "deepspeed"

    def workers(self, gpus: int | None, nodes: int | None) -> int | None:
        """How many it starts on a node where it sees `gpus`, in a job of `nodes`."""
        if self.name == "torchrun":
            given = self.options.get("nproc-per-node", "1")
            return gpus if given in ("gpu", "auto") else count(given)
        if self.name == "deepspeed":
            if "num-gpus" in self.options:
                return count(self.options["num-gpus"])
            return None if self.picks_gpus or self.reaches_other_nodes else gpus
        # accelerate counts the processes of all machines. What is not given is in its own file.
        total = count(self.options.get("num-processes"))
        machines = count(self.options.get("num-machines", str(nodes)))
        return max(1, total // machines) if total and machines else None


def worker_launcher(command: Sequence[Argument], index: int) -> WorkerLauncher | None:
    """The one that begins at `index`. What follows a Python script or module is its own."""
    before = [argument.text for argument in command[:index]]
    if any(word.endswith(".py") or word == "install" for word in before):
        return None
    if any("python" in word and "-m" in before[at:] for at, word in enumerate(before)):
        return None
    if command[index].text == "deepspeed" and before and re.fullmatch(r"--?\w[\w-]*", before[-1]):
        return None  # an option's value, such as the name of a conda environment
    argv = command[index:]
    words = [argument.text for argument in argv]
    for start, (name, grammar) in _LAUNCHERS.items():
        if (os.path.basename(words[0]), *words[1 : len(start)]) == start:
            rest = [_dashed(word) for word in words[len(start) :]]
            options, end = grammar.parse(rest)
            given = {option.name: option.value for option in options}
            if rest[end:] and rest[end] == UNKNOWN:  # it may hold any option
                given = dict.fromkeys(("nproc-per-node", "num-gpus"), UNKNOWN) | given
            return WorkerLauncher(name, given, argv[len(start) + end :])
    return None


def _dashed(word: str) -> str:
    name, joined, value = word.partition("=")
    return name.replace("_", "-") + joined + value if word.startswith("-") else word
