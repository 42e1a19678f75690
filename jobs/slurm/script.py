"""Job scripts that start bound ranks: through `rankpin exec`, or with Slurm's own masks."""

import itertools
import shutil
import sysconfig
import textwrap
from collections.abc import Iterator, Sequence

from rankpin.common.shell import shell_words
from rankpin.envs.active import lasting_path
from rankpin.jobs.launchers import srun
from rankpin.jobs.launchers.exports import numactl_memory_flags
from rankpin.jobs.launchers.launcher import RANKPIN
from rankpin.jobs.slurm.batch import Job, render
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan, Rank

_WIDTH = 96
_UNSET_INHERITED = (
    "# Inherited settings would shrink the step or hide GPUs, each on some version of Slurm.",
    *(f"unset {line}" for line in textwrap.wrap(" ".join(srun.INHERITED_SETTINGS), _WIDTH - 6)),
    "",
)


def through_exec(job: Job, options: Sequence[str], program: Sequence[str], mpi: str | None) -> str:
    """Each rank plans on the node that it lands on, so nodes may be shared or unlike."""
    if job.exclusive:
        binding = ["--cpu-bind=none"]
    else:
        # srun's masks are the only record of which cores are this job's, where no cgroup says.
        binding = [f"--cpus-per-task={job.cpus_per_rank}", "--cpu-bind=cores"]
    rank = _without_bare_colons([*_rankpin(), "exec", *options, "--", *program])
    return render(job, [*_UNSET_INHERITED, _srun(mpi, binding, shell_words(rank))])


def native(job: Job, node: Node, plan: Plan, program: Sequence[str], mpi: str | None) -> str:
    """`plan` written out, for compute nodes that are all like `node` and have no rankpin."""
    memory = srun.memory_flags(plan, node)
    binding = [srun.cpu_flag(plan)]
    rank = f"""bash -c 'bind_rank "$@"' rank {shell_words(_without_bare_colons(program))}"""
    table = _bind_rank(plan, with_numactl=memory is None)
    return render(job, [*table, *_UNSET_INHERITED, _srun(mpi, binding + (memory or []), rank)])


def _srun(mpi: str | None, binding: Sequence[str], rank: str) -> str:
    # Without --export, a site's `sbatch --export=NONE` would keep modules from the ranks.
    first = ["srun", "--export=ALL", "--kill-on-bad-exit=1", *([f"--mpi={mpi}"] if mpi else [])]
    one_line = shell_words([*first, *binding])
    lines = [one_line] if len(one_line) < _WIDTH else [shell_words(first), *binding]
    return " \\\n    ".join([*lines, rank])


def _rankpin() -> Sequence[str]:
    """This very installation, whatever the job's modules put first on PATH."""
    installed = shutil.which("rankpin", path=sysconfig.get_path("scripts"))
    program, *arguments = [installed] if installed else RANKPIN
    return [lasting_path(program), *arguments]


def _without_bare_colons(argv: Sequence[str]) -> Sequence[str]:
    """Wherever srun meets the argument `:`, it starts another part of a heterogeneous step."""
    return ["bash", "-c", f"exec -- {shell_words(argv)}"] if ":" in argv else argv


def _bind_rank(plan: Plan, with_numactl: bool) -> Iterator[str]:
    """A shell function that gives a rank its variables, then becomes the program."""
    settings = [_settings(rank) for rank in plan.ranks]
    common = [setting for setting in settings[0] if all(setting in own for own in settings)]
    unset = dict.fromkeys(name for rank in plan.ranks for name in rank.unset)
    yield "# Runs in each rank. Choosing GPUs here, and not with srun, keeps CUDA IPC working."
    yield "bind_rank() {"
    yield f"    unset {shell_words(['bind_rank', *unset])}"
    for _, alike in itertools.groupby(common, key=lambda setting: "_NUM_THREADS=" in setting):
        yield f"    export {' '.join(alike)}"
    yield "    case $SLURM_LOCALID in"
    for rank in plan.ranks:
        own = [setting for setting in _settings(rank) if setting not in common]
        steps = [f"export {' '.join(own)}"] if own else []
        if with_numactl and (flags := numactl_memory_flags(rank.memory)):
            steps.append(f'set -- numactl {shell_words(flags)} -- "$@"')
        yield " ".join(filter(None, [f"        {rank.rank})", "; ".join(steps), ";;"]))
    # srun would silently give such a rank the mask of another.
    yield '        *) echo "no mask for local rank $SLURM_LOCALID" >&2; exit 2 ;;'
    yield from ("    esac", '    exec -- "$@"', "}", "export -f bind_rank", "")


def _settings(rank: Rank) -> list[str]:
    # NCCL's lists start with `=`, which unquoted would read as a mistyped comparison.
    quoted = {name: shell_words([value]) for name, value in rank.env.items()}
    return [f"{n}='{v}'" if v.startswith("=") else f"{n}={v}" for n, v in quoted.items()]
