"""Seeded combinations of sbatch and srun flags, and what Slurm in the NUMA guest makes of them.

As root, `python -m tests.jobs.lint.slurm_cases` records slurm_masks.jsonl anew, at a minute or
more a job. Each line is a step: each rank's CPUs and the GPUs it can open, or null if srun failed.
"""

import json
import random
import re
import tempfile
from pathlib import Path

from rankpin.common.idlist import format_ids
from rankpin.jobs.lint.linter import Submission, lint
from rankpin.jobs.lint.prediction.machine import Machine
from rankpin.jobs.slurm.model.config import SlurmConfig
from rankpin.mapper.node import Core, Gpu, Node, Numa
from tests.tools.guest import booted

RECORDED = Path(__file__).with_name("slurm_masks.jsonl")
BINDINGS = ("cores", "cores", "threads", "threads", "sockets", "ldoms", "none")
GPU_BINDINGS = (
    *("closest", "closest", "single:1", "single:2"),
    *("map_gpu:1,0", "mask_gpu:0x1,0x3", "per_task:1", "none"),
)
# The cores that Slurm reserves, the seed, and the number of jobs.
BOOTS = [(0, 1, 28), (1, 2, 5), (0, 4, 9)]
PROBE = """
while read -r key value; do [ "$key" = Cpus_allowed_list: ] && cpus=$value; done </proc/self/status
gpus=
for i in 0 1 2 3; do
    case $( (: </dev/nvidia$i) 2>&1) in *permitted*) ;; *) gpus=$gpus$i ;; esac
done
echo "rank $STEP $SLURM_LOCALID $cpus gpus=$gpus"
"""


def random_job(rng, cores, steps):
    """sbatch's flags, and srun's line for each of its steps."""

    def maybe(share, *choices):
        return [rng.choice(choices)] if rng.random() < share else []

    exclusive = rng.random() < 0.5
    one_thread = maybe(0.3, "--hint=nomultithread", "--threads-per-core=1")
    cpus = cores if one_thread else 2 * cores
    tasks = rng.choice([1, 2, 2, 3, 4, 4, 6])
    each = rng.randint(1, min(cpus // tasks, 8))
    header = ["-N1", rng.choice([f"-n{tasks}", f"--ntasks-per-node={tasks}"]), *one_thread]
    if each > 1:
        header.append(f"-c{each}")
    header += maybe(0.25, "-mblock:block", "-mblock:cyclic", "-mcyclic:fcyclic")
    per_task = ["--gpus-per-task=1"] if tasks <= 4 else []
    gres = maybe(0.5, "--gpus-per-node=4", "--gres=gpu:4", "--gpus-per-node=2", *per_task)
    header += gres
    if exclusive:
        header.append("--exclusive")
    else:
        cpus = tasks * each
    lines = []
    while len(lines) < steps:
        count = tasks if rng.random() < 0.6 or "per-node" in header[1] else rng.randint(1, tasks)
        flags = [] if count == tasks else [f"-n{count}"]
        hints = ("--hint=nomultithread", "--threads-per-core=1", "--hint=compute_bound")
        hint = maybe(0.2, *hints, "--ntasks-per-core=1")
        if not (most := (cpus // 2 if hint and not one_thread else cpus) // count):
            continue
        flags += maybe(0.75, f"-c{rng.randint(1, most)}", f"-c{min(each, most)}", f"-c{most}")
        flags += hint
        flags += maybe(0.55, *(f"--cpu-bind={binding}" for binding in BINDINGS))
        flags += maybe(0.35, "-mblock:block", "-mblock:cyclic", "-m*:fcyclic", "-mcyclic")
        flags += maybe(0.1, "--exact")
        if gres:
            flags += maybe(0.5, *(f"--gpu-bind={binding}" for binding in GPU_BINDINGS))
        if (line := " ".join(["srun", *flags])) not in lines:
            lines.append(line)
    return " ".join(header), lines


def observed(guest, header, lines):
    """For each line, what its ranks get."""
    (guest.folder / "probe").write_text(PROBE)
    steps = [
        f"STEP={index} {line.replace('srun', 'srun --mpi=none --immediate=30')}"
        f" /bin/busybox sh probe || echo failed {index}"
        for index, line in enumerate(lines)
    ]
    script = "\n".join(["#!/bin/bash", f"#SBATCH {header}", "set -f", *steps, ""])
    (guest.folder / "job.sh").write_text(script)
    return ranks_in(guest.run("sbatch --wait -Q -o job.out job.sh && cat job.out").stdout, lines)


def ranks_in(output, lines):
    found = re.findall(r"(?m)^rank (\d+) (\d+) (\S+) gpus=(\d*)", output)
    return [
        None
        if f"failed {index}" in output
        else [[cpus, gpus] for step, _, cpus, gpus in sorted(found) if step == str(index)]
        for index in range(len(lines))
    ]


def predicted(reserved, header, line):
    """In the form of `observed`. GPUs are None where the job asks for none."""
    script = f"#!/bin/bash\n#SBATCH {header}\n{line} ./app\n"
    (placement,) = lint(Submission(script, Path("/")), guest_machine(reserved)).placements
    if placement.ranks[0].cpus is None:
        return None
    return [[format_ids(r.cpus), r.gpus and "".join(map(str, r.gpus))] for r in placement.ranks]


def guest_machine(reserved):
    """GPUs are near the sockets that gres.conf names."""
    cores = [Core((core, core + 8), package=core // 4, numa=core // 2) for core in range(8)]
    numa = [Numa(i, frozenset({2 * i, 2 * i + 1, 2 * i + 8, 2 * i + 9})) for i in range(4)]
    near = [numa[2].cpus | numa[3].cpus] * 2 + [numa[0].cpus | numa[1].cpus] * 2
    gpus = [Gpu(i, f"0000:{i}1:00.0", "nvidia", str(i), near[i]) for i in range(4)]
    usable = 8 - reserved
    node = Node(tuple(cores[:usable]), tuple(numa), tuple(gpus), off_limits=tuple(cores[usable:]))
    slurm = SlurmConfig((22, 5), (), socket="package", block_default=False, confines_gpus=True)
    return Machine(node, slurm)


def record():
    steps = []
    for reserved, seed, jobs in BOOTS:
        rng = random.Random(seed)
        with (
            tempfile.TemporaryDirectory() as folder,
            booted(Path(folder), reserved=reserved) as guest,
        ):
            for header, lines in (random_job(rng, 8 - reserved, 5) for _ in range(jobs)):
                ranks = observed(guest, header, lines)
                steps += [[reserved, header, *step] for step in zip(lines, ranks, strict=True)]
    RECORDED.write_text("".join(json.dumps(step) + "\n" for step in steps))


if __name__ == "__main__":
    record()
