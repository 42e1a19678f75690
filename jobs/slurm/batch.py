"""What a job asks Slurm for, and the sbatch script that asks for it."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rankpin.common.errors import RankpinError
from rankpin.common.getopt import ParsedOption
from rankpin.common.idlist import format_ids
from rankpin.common.shell import shell_words
from rankpin.envs.active import activation_lines
from rankpin.jobs.config.settings import Config
from rankpin.jobs.slurm import directives
from rankpin.jobs.slurm.options import SBATCH, gpus_on_node

_TIME = re.compile(r"(\d+-)?\d+(:\d+){0,2}|infinite|unlimited", re.IGNORECASE)
_ARRAY = re.compile(r"\d+(-\d+(:\d+)?)?(,\d+(-\d+(:\d+)?)?)*(%\d+)?", re.ASCII)
_GPUS = re.compile(r"([\w.-]+:)?[0-9]{1,6}")
# Sweeps, searches and acceptance tests find their jobs and logs again by these.
SET_BY_RUNNERS = ("array", "job-name", "nodes", "ntasks", "ntasks-per-node", "output", "wait")


@dataclass(frozen=True)
class Job:
    name: str = "rankpin"
    nodes: int = 1
    ranks: int | None = None  # in all
    ranks_per_node: int | None = None
    cpus_per_rank: int | None = None  # as Slurm counts CPUs
    gpus_per_node: str | None = None  # COUNT or TYPE:COUNT
    exclusive: bool = True  # whole nodes, with all their memory
    account: str | None = None
    partition: str | None = None
    time: str | None = None
    array: str | None = None  # see array_of
    output: str | None = None  # one of Slurm's file name patterns; see output_in
    directives: tuple[str, ...] = ()  # the user's own, which win over those above
    modules: tuple[str, ...] = ()
    spack_environment: str | None = None
    preamble: tuple[str, ...] = ()  # lines of bash, to run once the software is loaded

    def __post_init__(self) -> None:
        if self.time is not None and not _TIME.fullmatch(self.time):
            raise RankpinError(
                f"{self.time!r} is not a time limit; write minutes, HH:MM:SS or DAYS-HH:MM:SS"
            )
        if self.array is not None and not _ARRAY.fullmatch(self.array):
            raise RankpinError(f"{self.array!r} is not a job array; write 0-9, 1,4,7 or 0-99%8")
        if self.gpus_per_node is not None and not _GPUS.fullmatch(self.gpus_per_node):
            raise RankpinError(
                f"{self.gpus_per_node!r} is not a number of GPUs; write 4, or with a type a100:4"
            )


def with_defaults(job: Job, config: Config, taken: Collection[str] = SET_BY_RUNNERS) -> Job:
    """`job`, with the configured value of whatever it leaves open.

    `taken` are the options of sbatch that the caller will set itself.
    """
    return replace(
        job,
        account=config.get("account", job.account),
        partition=config.get("partition", job.partition),
        directives=job.directives or tuple(_configured_directives(job, config, taken)),
        modules=job.modules or tuple(config.get("modules") or ()),
        spack_environment=config.get("spack_environment", job.spack_environment),
    )


def _configured_directives(job: Job, config: Config, taken: Collection[str]) -> Iterator[str]:
    """A directive wins over a field of `job`, so those that would contradict one are left out."""
    fields = {"time": job.time, "array": job.array, "output": job.output}

    def yields(option: ParsedOption) -> bool:
        if job.gpus_per_node and gpus_on_node({option.name: option.value}, 1, 1):
            # One that only adds the GPUs' type to their count stays.
            return not option.value.endswith(f":{job.gpus_per_node}")
        return option.name in taken or fields.get(option.name) is not None

    for text in config.get("directives") or ():
        try:
            words, found = _parsed(text)
        except RankpinError as error:
            raise RankpinError(f"{config.settings['directives'].source}: {error}") from None
        dropped = {at for option in found if yields(option) for at in option.words}
        if kept := [word for at, word in enumerate(words) if at not in dropped]:
            yield directives.line(*kept) if dropped else text


def render(job: Job, commands: Iterable[str]) -> str:
    """The script that sets `job` up and runs `commands`: shell lines, as `shell_words` makes."""
    header = ["#!/bin/bash", *(directives.line(*words) for words in options(job))]
    sections = (header, list(_software(job)), job.preamble, list(commands))
    return "\n\n".join("\n".join(section) for section in sections if section) + "\n"


def options(job: Job) -> list[list[str]]:
    """The options of sbatch that describe `job`, a directive at a time."""
    given = {f"--{name}" for name in extra_options(job)}
    values = {
        "--job-name": job.name,
        "--account": job.account,
        "--partition": job.partition,
        "--time": job.time,
        "--nodes": job.nodes,
        "--ntasks": job.ranks,
        "--ntasks-per-node": job.ranks_per_node,
        "--cpus-per-task": job.cpus_per_rank,
        # Per node, never per task: that would hide each rank's GPU from its peers.
        "--gpus-per-node": job.gpus_per_node,
        "--array": job.array,
        "--output": job.output,
    }
    own = [f"{name}={value}" for name, value in values.items() if value is not None]
    if job.exclusive:
        sized = any(name.startswith("--mem-per-") for name in given)
        own += ["--exclusive"] if sized else ["--exclusive", "--mem=0"]
    kept = [[word] for word in own if word.partition("=")[0] not in given]
    return kept + [directives.parse_extra(text) for text in job.directives]


def extra_options(job: Job) -> dict[str, str]:
    """The values in the user's own directives, by the long name of their option."""
    return {option.name: option.value for text in job.directives for option in _parsed(text)[1]}


def _parsed(directive: str) -> tuple[list[str], list[ParsedOption]]:
    words = directives.parse_extra(directive)
    found, end = SBATCH.parse(words)
    if end < len(words):
        raise RankpinError(f"the directive {directive!r} has a stray word; quote a value's spaces")
    return words, found


def output_in(directory: Path, pattern: str) -> str:
    """A value for `Job.output`: the file `pattern`, such as `%A_%a.out`, in `directory`."""
    folder = str(directory.absolute())
    if "\\" in folder:
        raise RankpinError(f"Slurm cannot write into {folder}; choose a path without a backslash")
    return f"{folder.replace('%', '%%')}/{pattern}"


def array_of(indices: Sequence[int], at_once: int | None = None) -> str:
    """A value for `Job.array`, such as `0-3,7%2`."""
    return format_ids(indices) + (f"%{at_once}" if at_once else "")


def _software(job: Job) -> Iterator[str]:
    if job.modules:
        yield f"module load {shell_words(job.modules)} || exit"
    if job.spack_environment:
        yield from activation_lines(job.spack_environment)
