"""Job scripts that start bound ranks: through `rankpin exec`, or with Slurm's own masks."""

import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rankpin.common.errors import RankpinError
from rankpin.jobs.launch.launchers import RANKPIN
from rankpin.jobs.slurm import directives
from rankpin.jobs.slurm.batch import Job, render, shell_words
from rankpin.jobs.slurm.exports import mask_list, numactl_memory_flags, srun_memory_flags
from rankpin.jobs.slurm.options import SBATCH
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan, Rank
from rankpin.mapper.request import Request

_PER_TASK_GPUS = "it hides each rank's GPU from its peers, breaking CUDA IPC; use --gpus-per-node"
_OWN_COUNTS = "the binding depends on it; use -N, -n, --ranks-per-node or -c"
# Extra directives that would undo the script.
_REFUSED = {
    **dict.fromkeys(("gpus-per-task", "ntasks-per-gpu", "tres-per-task"), _PER_TASK_GPUS),
    **dict.fromkeys(("gpu-bind", "tres-bind"), _PER_TASK_GPUS),
    **dict.fromkeys(("nodes", "ntasks", "ntasks-per-node", "cpus-per-task"), _OWN_COUNTS),
}
_FORGET_INHERITED = (
    "# Inherited settings would make srun shrink the step or hide GPUs, by Slurm's version.",
    "unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_EXACT SLURM_HINT",
    "unset SLURM_CPU_BIND SLURM_MEM_BIND SLURM_GPU_BIND SLURM_TRES_BIND SLURM_GPUS_PER_TASK",
    "",
)


def through_exec(job: Job, request: Request, program: Sequence[str], mpi: str | None) -> str:
    """Each rank plans on the node that it lands on, so nodes may be shared or unlike."""
    if job.exclusive:
        binding = ["--cpu-bind=none"]
    else:
        # srun's masks are the only record of which cores are this job's, where no cgroup says.
        job = _sized_for_sharing(job, request)
        binding = [f"--cpus-per-task={job.cpus_per_rank}", "--cpu-bind=cores"]
    rank = [*_rankpin(), "exec", *request.to_arguments(), "--", *program]
    return _script(job, [], _srun(mpi, binding, shell_words(_without_bare_colons(rank))))


def native(job: Job, node: Node, plan: Plan, program: Sequence[str], mpi: str | None) -> str:
    """`plan` written out, for compute nodes that are all like `node` and have no rankpin."""
    memory = srun_memory_flags(plan, node)
    binding = [f"--cpu-bind=mask_cpu:{mask_list([rank.cpus for rank in plan.ranks])}"]
    start = r'bash -c "$(declare -f bind_rank); bind_rank \"\$@\"" rank'
    rank = f"{start} {shell_words(_without_bare_colons(program))}"
    table = list(_bind_rank(plan, with_numactl=memory is None))
    return _script(job, table, _srun(mpi, binding + (memory or []), rank))


def _script(job: Job, definitions: Sequence[str], launch: str) -> str:
    for text in job.directives:
        words = directives.parse_extra(text)
        options, end = SBATCH.parse(words)
        if end < len(words):
            raise RankpinError(
                f"the directive {text!r} has a stray word; quote a value with spaces"
            )
        for option in options:
            if option.name in _REFUSED and not option.value.endswith("none"):
                raise RankpinError(f"leave out the directive {text!r}: {_REFUSED[option.name]}")
    return render(job, [*definitions, *_FORGET_INHERITED, launch])


def _srun(mpi: str | None, binding: Sequence[str], rank: str) -> str:
    first = ["srun", "--kill-on-bad-exit=1", *([f"--mpi={mpi}"] if mpi else [])]
    one_line = shell_words([*first, *binding])
    lines = [one_line] if len(one_line) < 96 else [shell_words(first), *binding]
    return " \\\n    ".join([*lines, rank])


def _sized_for_sharing(job: Job, request: Request) -> Job:
    if request.cores_per_rank is None:
        raise RankpinError("on a shared node a job must say what it needs; give -c CORES")
    # Slurm's CPUs are hardware threads, so this makes -c count whole cores on any node.
    threads = request.smt or 1
    extra = (f"--threads-per-core={threads}", *job.directives)
    return replace(job, cpus_per_rank=request.cores_per_rank * threads, directives=extra)


def _rankpin() -> Sequence[str]:
    """This very installation, whatever the job's modules put first on PATH."""
    installed = shutil.which("rankpin", path=sysconfig.get_path("scripts"))
    return [installed] if installed else RANKPIN


def _without_bare_colons(argv: Sequence[str]) -> Sequence[str]:
    """Wherever srun meets the argument `:`, it starts another part of a heterogeneous step."""
    return ["bash", "-c", f"exec -- {shell_words(argv)}"] if ":" in argv else argv


def _bind_rank(plan: Plan, with_numactl: bool) -> Iterator[str]:
    """A shell function that gives a rank its variables, then becomes the program."""
    settings = [_settings(rank) for rank in plan.ranks]
    common = [setting for setting in settings[0] if all(setting in own for own in settings)]
    yield "# Runs in each rank. Choosing GPUs here, and not with srun, keeps CUDA IPC working."
    yield "bind_rank() {"
    if unset := dict.fromkeys(name for rank in plan.ranks for name in rank.unset):
        yield f"    unset {shell_words(unset)}"
    yield from (f"    export {shell_words([setting])}" for setting in common)
    if rows := list(_rows(plan, common, with_numactl)):
        yield from ("    case $SLURM_LOCALID in", *rows, "    esac")
    yield '    exec -- "$@"'
    yield "}"
    yield ""


def _rows(plan: Plan, common: Sequence[str], with_numactl: bool) -> Iterator[str]:
    for rank in plan.ranks:
        own = [setting for setting in _settings(rank) if setting not in common]
        steps = [f"export {shell_words(own)}"] if own else []
        if with_numactl and (flags := numactl_memory_flags(rank.memory)):
            steps.append(f'set -- numactl {shell_words(flags)} -- "$@"')
        if steps:
            yield f"        {rank.rank}) {'; '.join(steps)} ;;"


def _settings(rank: Rank) -> list[str]:
    return [f"{name}={value}" for name, value in rank.env.items()]
