"""Job scripts that start bound ranks: through `rankpin exec`, or with Slurm's own masks."""

import itertools
import os
import shutil
import sysconfig
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rankpin.common.idlist import format_ids
from rankpin.common.shell import shell_words, without_bare_colons
from rankpin.envs.active import lasting_path
from rankpin.jobs.exec.arguments import ExecArgs
from rankpin.jobs.launchers import pyxis, srun
from rankpin.jobs.launchers.exports import first_touch_suffices, numactl_memory_flags
from rankpin.jobs.launchers.launcher import RANKPIN
from rankpin.jobs.shape import JobShape
from rankpin.jobs.slurm import traffic_steps
from rankpin.jobs.slurm.batch import Job, extra_options, render
from rankpin.jobs.traffic.recording import Recording
from rankpin.mapper.binding.containers import PREFIXES
from rankpin.mapper.binding.library_config import library_settings
from rankpin.mapper.binding.program import for_program, starts_container
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan, Rank

_WIDTH = 96
_UNSET_INHERITED = (
    "# Inherited settings would shrink the step or hide GPUs, each on some version of Slurm.",
    *(f"unset {line}" for line in textwrap.wrap(" ".join(srun.INHERITED_SETTINGS), _WIDTH - 6)),
    "",
)
TASK_ID = "{task}"  # in an array's program, stands for the task's id


@dataclass(frozen=True)
class Step:
    """The job's one call of srun, apart from its binding and its program."""

    flags: Sequence[str]
    shape: JobShape
    recording: Recording | None = None


def through_exec(job: Job, args: ExecArgs, step: Step) -> str:
    """Each rank plans on the node that it lands on, so nodes may be shared or unlike."""
    if job.exclusive:
        binding = ["--cpu-bind=none"]
    else:
        # srun's masks are the only record of which cores are this job's, where no cgroup says.
        binding = [f"--cpus-per-task={job.cpus_per_rank}", "--cpu-bind=cores"]
    rank = without_bare_colons([*_rankpin(), "exec", *args.options, "--", *args.program])
    step = replace(step, flags=pyxis.with_installation(step.flags, extra_options(job)))
    return render(job, _step_lines(job, step, binding, _command(job, rank)))


def unbound(job: Job, args: ExecArgs, step: Step) -> str:
    """For a program that was measured to run fastest so."""
    program = _command(job, without_bare_colons(args.program))
    return render(job, _step_lines(job, step, ["--cpu-bind=none"], program))


def native(job: Job, node: Node, plan: Plan, args: ExecArgs, step: Step) -> str:
    """`plan` written out, for compute nodes that are all like `node` and have no rankpin."""
    ordered = step.shape.order is not None
    if ordered:  # srun's masks would go by its own local ids, so each rank binds itself
        binding, with_numactl = ["--cpu-bind=none"], not first_touch_suffices(plan, node)
    else:
        memory = srun.memory_flags(plan, node)
        binding, with_numactl = [srun.cpu_flag(plan), *(memory or [])], memory is None
    program = _command(job, without_bare_colons(args.program))
    rank = f"""bash -c 'bind_rank "$@"' rank {program}""".rstrip()
    table = _bind_rank(job, plan, args, with_numactl, ordered)
    return render(job, [*table, *_step_lines(job, step, binding, rank)])


def is_array(job: Job) -> bool:
    return bool(job.array) or "array" in extra_options(job)


def _command(job: Job, argv: Sequence[str]) -> str:
    def word(text: str) -> str:
        pieces = text.split(TASK_ID) if is_array(job) else [text]
        quoted = (shell_words([piece]) if piece or not text else "" for piece in pieces)
        return '"$SLURM_ARRAY_TASK_ID"'.join(quoted)

    return " ".join(map(word, argv))


def _step_lines(job: Job, step: Step, binding: Sequence[str], rank: str) -> list[str]:
    lines = [*_UNSET_INHERITED, *traffic_steps.order_lines(step.shape)]
    tail = traffic_steps.order_flags(step.shape)
    if not (recording := step.recording):
        return [*lines, _srun(step.flags, binding, [*tail, rank])]
    call = _srun(step.flags, binding, [*tail, _command(job, recording.wrapper), rank])
    draft, file = (_command(job, [str(path)]) for path in (recording.draft, recording.file))
    return [*lines, *traffic_steps.around_recording(call, draft, file)]


def _srun(flags: Sequence[str], binding: Sequence[str], tail: Sequence[str]) -> str:
    # Without --export, a site's `sbatch --export=NONE` would keep modules from the ranks.
    first = ["srun", "--export=ALL", "--kill-on-bad-exit=1", *flags]
    one_line = shell_words([*first, *binding])
    lines = [one_line] if len(one_line) < _WIDTH else [shell_words(first), *binding]
    return " \\\n    ".join([*lines, *tail])


def _rankpin() -> Sequence[str]:
    """This very installation, whatever the job's modules put first on PATH."""
    installed = shutil.which("rankpin", path=sysconfig.get_path("scripts"))
    program, *arguments = [installed] if installed else RANKPIN
    return [lasting_path(program), *arguments]


def _bind_rank(
    job: Job, plan: Plan, args: ExecArgs, with_numactl: bool, ordered: bool
) -> Iterator[str]:
    """A shell function that gives a rank its variables, then becomes the program."""
    settings = [_settings(rank, args, len(plan.ranks)) for rank in plan.ranks]
    common = [setting for setting in settings[0] if all(setting in own for own in settings)]
    unset = dict.fromkeys(name for rank in plan.ranks for name in rank.unset)
    yield "# Runs in each rank. Choosing GPUs here, and not with srun, keeps CUDA IPC working."
    yield "bind_rank() {"
    yield f"    unset {shell_words(['bind_rank', *unset])}"
    for _, alike in itertools.groupby(common, key=lambda setting: "_NUM_THREADS=" in setting):
        yield f"    export {' '.join(alike)}"
    if ordered:
        yield from (f"    {line}" for line in traffic_steps.LOCAL_RANK_LINES)
    yield f"    case {traffic_steps.LOCAL_RANK if ordered else '$SLURM_LOCALID'} in"
    for rank in plan.ranks:
        own = [setting for setting in settings[rank.rank] if setting not in common]
        steps = [f"export {' '.join(own)}"] if own else []
        if (program := args.program_of(rank.rank)) is not args.program:
            steps.append(f"set -- {_command(job, program)}")
        if with_numactl and (flags := numactl_memory_flags(rank.memory)):
            steps.append(f'set -- numactl {shell_words(flags)} -- "$@"')
        if ordered:
            steps.append(f'set -- taskset -c {format_ids(rank.cpus)} "$@"')
        yield " ".join(filter(None, [f"        {rank.rank})", "; ".join(steps), ";;"]))
    # srun would silently give such a rank the mask of another.
    yield '        *) echo "no mask for local rank $SLURM_LOCALID" >&2; exit 2 ;;'
    yield "    esac"
    if any(map(starts_container, args.programs)):
        names = dict.fromkeys(setting.partition("=")[0] for own in settings for setting in own)
        yield f"    for name in {' '.join(names)}; do"
        copies = " ".join(f'"{prefix}$name=${{!name}}"' for prefix in PREFIXES)
        yield f"        [ -v $name ] && export {copies}"
        yield "    done"
    yield from ('    exec -- "$@"', "}", "export -f bind_rank", "")


def _settings(rank: Rank, args: ExecArgs, ranks: int) -> list[str]:
    request, program = (
        replace(args.request.of_rank(rank.rank), ranks=ranks),
        args.program_of(rank.rank),
    )
    env = dict(for_program(rank, request, program, srun.Srun.env).env)
    for name in library_settings(os.environ):  # the site's or the user's file has chosen
        env.pop(name, None)
    # NCCL's lists start with `=`, which unquoted would read as a mistyped comparison.
    quoted = {name: shell_words([value]) for name, value in env.items()}
    return [f"{n}='{v}'" if v.startswith("=") else f"{n}={v}" for n, v in quoted.items()]
