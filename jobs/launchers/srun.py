"""Slurm's `srun`."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rankpin.common.getopt import Grammar, count, names, pairs
from rankpin.common.programs import messages_of
from rankpin.jobs.launchers import rank_lists
from rankpin.jobs.launchers.dialect import Dialect, Options
from rankpin.jobs.launchers.exports import (
    CpuSets,
    Export,
    cpu_sets,
    first_touch_suffices,
    mask_list,
    omissions,
)
from rankpin.jobs.launchers.hosts import known_hosts
from rankpin.jobs.launchers.launcher import Command, Launcher
from rankpin.jobs.launchers.mpi import Mpi
from rankpin.jobs.launchers.ordering import (
    SRUN_ARBITRARY,
    SRUN_HOSTS,
    SRUN_NODELIST,
    host_file,
    kept_file,
    node_of_each_rank,
)
from rankpin.jobs.shape import JobShape
from rankpin.mapper.binding import local_rank
from rankpin.mapper.node import Node
from rankpin.mapper.placement import Plan

# Inherited from the job or an enclosing step, each of these would shrink or divide a new step.
INHERITED_SETTINGS = (
    *("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK", "SLURM_GPUS_PER_TASK"),
    *("SLURM_EXACT", "SLURM_HINT", "SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_GPU_BIND"),
    *("SLURM_TRES_BIND", "SLURMD_TRES_BIND"),
)

# srun's options that describe an allocation, and so are salloc's too.
_OF_A_JOB = names(
    "account constraint exclude exclusive gpus gpus-per-node gres job-name mem mem-per-cpu"
    " mem-per-gpu cpus-per-task partition qos reservation switches time"
)


@functools.cache
def mpi_plugins(srun: str) -> list[str]:
    """What `srun --mpi` accepts here."""
    return re.findall(r"^(?:srun:)?\s+(\w+)$", messages_of([srun, "--mpi=list"]), re.MULTILINE)


def mpi_plugin(srun: str, mpi: Mpi | None) -> str | None:
    """The `--mpi` that starts `mpi` here, or None to leave the choice to the user and the site."""
    if mpi is None or "SLURM_MPI_TYPE" in os.environ:
        return None
    offered = mpi_plugins(srun)
    return next((plugin for plugin in mpi.slurm_plugins if plugin in offered), None)


def cpu_flag(plan: Plan) -> str:
    return f"--cpu-bind=mask_cpu:{mask_list(cpu_sets(plan))}"


def memory_flags(plan: Plan, node: Node) -> list[str] | None:
    """srun's flag for the plan's memory, if it needs one; None if srun has no word for it."""
    memories = [rank.memory for rank in plan.ranks]
    if all(memory.policy == "preferred" and len(memory.nodes) == 1 for memory in memories):
        return [f"--mem-bind=prefer,map_mem:{','.join(str(m.nodes[0]) for m in memories)}"]
    if all(memory.policy == "bind" for memory in memories):
        return [f"--mem-bind=mask_mem:{mask_list([memory.nodes for memory in memories])}"]
    return [] if first_touch_suffices(plan, node) else None


def _export(plan: Plan, node: Node, nodes: int) -> Export:
    memory = memory_flags(plan, node)
    counts = [f"--nodes={nodes}", f"--ntasks-per-node={len(plan.ranks)}"]
    text = " ".join([*counts, cpu_flag(plan), *(memory or [])])
    caveat = "masks need whole nodes: use #SBATCH --exclusive, and -c nowhere"
    return Export(text + "\n", (caveat, *omissions(plan, memory is not None)))


_ALIASES = pairs(
    "A:account C:constraint D:chdir G:gpus J:job-name N:nodes S:core-spec a:array c:cpus-per-task"
    " m:distribution n:ntasks o:output p:partition q:qos t:time cpu_bind:cpu-bind"
    " mem_bind:mem-bind tasks-per-node:ntasks-per-node tasks:ntasks"
)
_SWITCHES = names(
    "E H I K O Q V X Z h k l s u v async bcast compress consolidate-segments contiguous"
    " disable-status exact exclusive external-launcher get-user-env help hold ignore-pbs"
    " immediate interactive kill-on-bad-exit label multi-prog nice no-allocate no-kill no-requeue"
    " oom-kill-step overcommit overlap oversubscribe parsable preserve-env propagate pty quiet"
    " quit-on-interrupt reboot requeue resv-ports send-libs spread-job spread-segments stepmgr"
    " test-only unbuffered usage use-min-nodes verbose version wait-for-children whole x11"
    " container-mount-home container-readonly container-remap-root container-writable"
    " no-container-entrypoint no-container-mount-home no-container-remap-root"
)


class SrunDialect(Dialect):
    grammar = Grammar(_ALIASES, _SWITCHES)
    lists = (("map", rank_lists.single, ","), ("mask", rank_lists.mask, ","))

    def spreads_over_nodes(self, options: Options) -> bool:
        return re.split("[:,]", options.get("distribution", ""))[0] not in ("", "*", "block")

    def cpus_per_rank(self, options: Options) -> int | None:
        return count(options.get("cpus-per-task"))

    def cpu_flag(self, cpus: CpuSets, kind: str) -> str:
        if kind == "map_cpu" and all(len(set(each)) == 1 for each in cpus):
            return "--cpu-bind=map_cpu:" + ",".join(str(min(each)) for each in cpus)
        return f"--cpu-bind=mask_cpu:{mask_list(cpus)}"

    def memory_flag(self, domains: CpuSets, preferred: bool) -> str:
        return f"--mem-bind={'prefer,' if preferred else ''}mask_mem:{mask_list(domains)}"


class Srun(Launcher):
    kind = "srun"
    programs = ("srun",)
    env = local_rank.SLURM
    job_variable = "SLURM_JOB_ID"
    exports = (("srun", _export),)
    follows_orders = True
    dialect = SrunDialect()

    def flags(self, shape: JobShape) -> list[str]:
        flags = [f"--nodes={shape.nodes}", f"--ntasks={shape.ranks}"]
        flags += ["--cpu-bind=none", "--kill-on-bad-exit=1"]
        if shape.is_even:
            flags.append(f"--ntasks-per-node={shape.ranks_per_node}")
        if "SLURM_JOB_ID" in os.environ:
            # Without -c this gives the step all that the job has, however few tasks it asked for.
            flags += ["--whole", "--overcommit"]
        if "SLURM_STEP_ID" in os.environ:
            flags.append("--overlap")  # or it would wait for the CPUs of `srun --pty bash` for ever
        if plugin := mpi_plugin(self.path, self.mpi):
            flags.append(f"--mpi={plugin}")
        return flags

    def command(
        self, shape: JobShape, program: Sequence[str], placement: Sequence[str] | None = ()
    ) -> Command:
        command = super().command(shape, program, placement)
        if not (order := shape.order_across_nodes):
            return command
        name, *arguments = command.argv
        if "SLURM_JOB_ID" in os.environ:
            hosts, _ = known_hosts(SrunDialect.grammar, (), ())
            placing = [SRUN_ARBITRARY, f"--nodelist={host_file(order, hosts)}"]
            return replace(command, argv=(name, *placing, *arguments))
        # The hosts must be named, so they are allocated first.
        nodes = kept_file(map(str, node_of_each_rank(order)))
        placing_words = f"--whole --overcommit {SRUN_ARBITRARY} {SRUN_NODELIST}"
        step = f'{SRUN_HOSTS}; nodes=($(<"$0")); exec "$1" {placing_words} "${{@:2}}"'
        options = SrunDialect.grammar.parse(self.extra)[0]
        of_job = [at for each in options if each.name in _OF_A_JOB for at in each.words]
        job = [self.extra[at] for at in of_job]
        # The step inherits those, and would take --exclusive for --exact.
        rest = tuple(word for at, word in enumerate(self.extra) if at not in of_job)
        command = Launcher.command(replace(self, extra=rest), shape, program, placement)
        counts = [flag for flag in self.flags(shape) if flag.startswith(("--nodes", "--ntasks"))]
        salloc = ("salloc", "--quiet", *counts, *job, "bash", "-c", step, nodes)
        return replace(command, argv=(*salloc, *command.argv))

    def variables(self) -> Mapping[str, str | None]:
        replaced = (*INHERITED_SETTINGS, "SLURM_NTASKS_PER_")  # the flags give counts of their own
        return {name: None for name in os.environ if name.startswith(replaced)}
