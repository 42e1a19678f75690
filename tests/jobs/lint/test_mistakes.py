"""A case for every rule: it is found on its line, and the corrected script is clean."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.jobs.launchers.exports import mask_list
from rankpin.jobs.lint.rules.verdicts import RULES
from tests.jobs.lint.scripts import (
    LUMI_JOB,
    LUMI_MASKS,
    MASKS_IN_CPU_ORDER,
    OWN_GPU,
    corrected,
    job,
    linted,
    repaired,
    verdicts,
)

RIGHT = f"srun --cpu-bind=mask_cpu:{LUMI_MASKS}"
LUMI_MAP = "49,57,17,25,1,9,33,41"
PLANNED = ",".join(f"0x{mask}" for mask in LUMI_MASKS.split(","))
FOUR = "--nodes=1 --ntasks-per-node=4"
BY_RANK = """bash -c 'CUDA_VISIBLE_DEVICES=${SLURM_LOCALID:-0} exec ./app'"""

# Rule, site, script, part of the message, part of the corrected script.
MISTAKES = [
    (
        "far-gpu",
        "lumi-g",
        job(LUMI_JOB, f"srun --cpu-bind=mask_cpu:{MASKS_IN_CPU_ORDER} {OWN_GPU}"),
        "rank 0 is on CPUs 1-7 of NUMA node 0, but its GPU 0 is on node 3 (likewise ranks 1,4-7)",
        f"--cpu-bind=mask_cpu:{PLANNED} bash",
    ),
    (
        "far-gpu",
        "lumi-g",
        job(LUMI_JOB, "export SLURM_CPU_BIND=map_cpu:$(seq -s, 1 8 63)", f"srun {OWN_GPU}"),
        "rank 0 is on CPU 1 ",
        "srun --cpu-bind=map_cpu:49,57,17,25,1,9,33,41 bash",
    ),
    (
        "far-gpu",
        "perlmutter",
        job(f"{FOUR} --exclusive", f"srun -c 32 --cpu-bind=cores {BY_RANK}"),
        "its GPU 0 is on node 3 (likewise ranks 1-3)",
        "--cpu-bind=mask_cpu:0xffff000000000000ffff000000000000,",
    ),
    (
        "far-gpu",
        "juwels-booster",
        job(FOUR, f"srun --cpu-bind=map_ldom:3,1,5,7 {BY_RANK}"),
        "rank 2 is on CPUs 30-35,78-83 of NUMA node 5, but its GPU 2 is on node 7",
        "--cpu-bind=mask_cpu:",
    ),
    (
        "far-gpu",
        "polaris",
        job(
            "",
            "mpiexec -n 4 --ppn 4 -d 8 --cpu-bind depth "
            + BY_RANK.replace("SLURM_LOCALID", "PMI_LOCAL_RANK"),
        ),
        "rank 0 is on CPUs 0-7",
        "--cpu-bind=list:24-31:16-23:8-15:0-7 bash",
    ),
    (
        "far-memory",
        "lumi-g",
        job(LUMI_JOB, f"{RIGHT} --mem-bind=map_mem:0,0,1,1,2,2,3,3 ./app"),
        "rank 0 runs on NUMA node 3, but takes its memory from node 0",
        "--mem-bind=mask_mem:0x8,0x8,0x2,0x2,0x1,0x1,0x4,0x4 ",
    ),
    (
        "overlap",
        "lumi-g",
        job(LUMI_JOB, "srun --cpu-bind=map_cpu:49,57,17,25 ./app"),
        "rank 4 shares CPU 49 with rank 0 (likewise ranks 5-7): a list of 4 starts over for 8",
        "map_cpu:49,57,17,25,1,9,33,41 ",
    ),
    (
        "overlap",
        "perlmutter",
        job("-N1 -n2 --exclusive", "srun --cpu-bind map_cpu:3,67 ./app"),
        "rank 1 shares the core of CPUs 3,67 with rank 0",
        "srun --cpu-bind=map_cpu:3,32 ./app",
    ),
    (
        "overlap",
        "dgx-h100",
        job("", "mpiexec -n 2 -bind-to user:0+1,1+2 ./app"),
        "rank 1 shares CPU 1 with rank 0",
        "-bind-to user:0+1,56+57 ",
    ),
    (
        "unusable-cpus",
        "lumi-g",
        job(LUMI_JOB, f"{RIGHT.replace('fe', 'ff')} {OWN_GPU}"),
        "rank 0 is given CPU 48, which the node reserves (likewise ranks 1-7)",
        f"mask_cpu:{PLANNED} ",
    ),
    (
        "unusable-cpus",
        "perlmutter",
        job("-N1 -n2 --exclusive", "srun --cpu-bind=verbose,map_cpu:0,128 ./app"),
        "rank 1 is given CPU 128, which the node does not have",
        "map_cpu:0,32 ",
    ),
    (
        "split-rank",
        "aurora",
        job("", "mpiexec -n 12 -ppn 12 --depth=8 --cpu-bind=depth ./app"),
        "rank 6 has CPUs 48-55, in more than one package",
        "--cpu-bind=list:1-8:",
    ),
    (
        "shared-node",
        "lumi-g",
        job("-psmall-g --ntasks-per-node=8", f"{RIGHT} ./app"),
        "needs whole nodes",
        "#SBATCH --ntasks-per-node=8\n#SBATCH --exclusive\nsrun",
    ),
    (
        "shared-node",
        None,
        job("--exclusive=user --ntasks-per-node=8", f"{RIGHT} ./app"),
        "needs whole nodes",
        "#SBATCH --exclusive\n",
    ),
    (
        "small-step",
        "lumi-g",
        job(
            f"{LUMI_JOB} -c6", "export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK", f"{RIGHT} -c 6 ./app"
        ),
        "-c 6 shrinks",
        f"env -u SLURM_CPUS_PER_TASK -u SLURM_TRES_PER_TASK {RIGHT} ./app",
    ),
    (
        "cpus-per-task",
        "perlmutter",
        job(f"{FOUR} --exclusive", "export SRUN_CPUS_PER_TASK=10", "srun ./app"),
        "as 10 on Slurm 22.05 and 23.02, but as 1 from 23.11",
        "srun --cpus-per-task=10 ./app",
    ),
    (
        "threads",
        "lumi-g",
        job(LUMI_JOB, "export OMP_NUM_THREADS=8  # a core each", f"{RIGHT} ./app"),
        "rank 0 starts 8 threads on 7 CPUs (likewise ranks 1-7)",
        "export OMP_NUM_THREADS=7  # a core each",
    ),
    (
        "threads",
        None,
        job(f"{FOUR} -c4", "OMP_NUM_THREADS=16 srun -c $SLURM_CPUS_PER_TASK ./app"),
        "16 threads on 4 CPUs",
        "OMP_NUM_THREADS=4 srun",
    ),
    (
        "threads",
        "dgx-h100",
        job(FOUR, "export OMP_NUM_THREADS=10", "srun ./app"),
        "10 threads on 1 CPU",
        "#SBATCH --cpus-per-task=10\nexport OMP_NUM_THREADS=10\nsrun --cpus-per-task=10 ./app",
    ),
    (
        "threads",
        "polaris",
        job("", "mpirun -np 2 --map-by socket:PE=4 -x OMP_NUM_THREADS=64 ./app"),
        "64 threads on 8 CPUs",
        "slot:PE=16 -x OMP_NUM_THREADS=64 env OMP_NUM_THREADS=32 ./app",
    ),
    (
        "gpu-isolation",
        "perlmutter",
        job(f"{FOUR} --gpus-per-task=a100:1", "srun ./app"),
        "--gpus-per-task hides each rank's GPU from its peers",
        "#SBATCH --gpus-per-node=a100:4\nsrun rankpin exec -- ./app",
    ),
    (
        "gpu-choice",
        "lumi-g",
        job(
            LUMI_JOB,
            "cat > pick <<END",
            "export ROCR_VISIBLE_DEVICES=$SLURM_LOCALID",
            'exec "\\$@"',
            "END",
            f"{RIGHT} ./pick ./app",
        ),
        "local ranks 0-7 get ROCR_VISIBLE_DEVICES=0",
        "export ROCR_VISIBLE_DEVICES=\\$SLURM_LOCALID",
    ),
    (
        "far-gpu",
        "lumi-g",
        job(LUMI_JOB, "srun -c 7 bash -c 'LOCAL_RANK=$SLURM_LOCALID python fit.py'"),
        "rank 0 is on CPUs 1-7 of NUMA node 0, but its GPU 0 is on node 3",
        f"srun -c 7 --cpu-bind=mask_cpu:{PLANNED} bash",
    ),
    (
        "far-gpu",
        "lumi-g",
        job(
            LUMI_JOB,
            'X=; if [ -d /opt ]; then X="--label -K1"; fi',
            f"srun --cpu-bind=mask_cpu:{MASKS_IN_CPU_ORDER} $X {OWN_GPU}",
        ),
        "its GPU 0 is on node 3",
        f"mask_cpu:{PLANNED} $X bash",
    ),
    (
        "far-gpu",
        "lumi-g",
        job(LUMI_JOB, f"srun $ANY --cpu-bind=mask_cpu:{MASKS_IN_CPU_ORDER} {OWN_GPU}"),
        "its GPU 0 is on node 3",
        f"$ANY --cpu-bind=mask_cpu:{PLANNED} bash",
    ),
    (
        "far-gpu",
        "perlmutter",
        job(f"{FOUR} --exclusive", f"srun -c 16 --cpu-bind=cores {BY_RANK}"),
        "rank 0 is on CPUs 0-7,64-71 of NUMA node 0",
        "srun --cpus-per-task=32 --cpu-bind=mask_cpu:0xffff000000000000ffff000000000000,",
    ),
    (
        "gpu-choice",
        "lumi-g",
        job(
            LUMI_JOB,
            f"{RIGHT} {OWN_GPU.replace(' exec', ' HIP_VISIBLE_DEVICES=$SLURM_LOCALID exec')}",
        ),
        "rank 1 gets no GPU from ROCR_VISIBLE_DEVICES=1 HIP_VISIBLE_DEVICES=1 (likewise ranks 2-7)",
        OWN_GPU,
    ),
    (
        "gpu-choice",
        "lumi-g",
        job(LUMI_JOB, f"{RIGHT} {OWN_GPU.replace('exec', 'singularity exec -eB /data a.sif')}"),
        "singularity --cleanenv drops ROCR_VISIBLE_DEVICES",
        "'SINGULARITYENV_ROCR_VISIBLE_DEVICES=$SLURM_LOCALID singularity",
    ),
    (
        "gpu-choice",
        "dgx-h100",
        job(LUMI_JOB, "srun -c 28 python -m torch.distributed.run --nproc_per_node gpu fit.py"),
        "64 processes on 8 GPUs",
        "srun --cpus-per-task=224 --ntasks-per-node=1 --ntasks=$SLURM_JOB_NUM_NODES python",
    ),
    (
        "gpu-choice",
        None,
        job(LUMI_JOB, "srun accelerate launch --multi_gpu --num_processes 16 fit.py"),
        "64 processes on 8 GPUs: each of a node's 8 tasks starts 8 through accelerate",
        "--ntasks-per-node=1",
    ),
    (
        "gpu-choice",
        "perlmutter",
        job(f"{FOUR} -c32 --gpus-per-task=1", f"srun {BY_RANK}"),
        "Slurm gives each rank only its own GPU, as number 0",
        "bash -c 'exec ./app'",
    ),
    (
        "threads",
        "dgx-h100",
        job("-n1 -c2 --gpus-per-node=8", "export OMP_NUM_THREADS=16", "deepspeed fit.py"),
        "8 × 16 threads on 2 CPUs",
        "#SBATCH --cpus-per-task=128",
    ),
    (
        "threads",
        "perlmutter",
        job("-N2 --ntasks-per-node=8 --exclusive", "srun gmx_mpi mdrun -ntomp 32"),
        "8 × 32 threads on 128 CPUs",
        "-ntomp 16",
    ),
    (
        "threads",
        "perlmutter",
        job(f"{FOUR} -c16", "export OMP_NUM_THREADS=16", "mpirun --bind-to core ./app"),
        "16 threads on 2 CPUs",
        "THREADS=16\nmpirun --bind-to core --map-by slot:PE=16 ./app",
    ),
    (
        "threads",
        "dgx-h100",
        job("", "OMP_NUM_THREADS=14 mpiexec.hydra -n 8 -bind-to core ./app"),
        "14 threads on 2 CPUs",
        "THREADS=14 mpiexec.hydra -n 8 -bind-to core:14 ./app",
    ),
    (
        "threads",
        "polaris",
        job("", "OMP_NUM_THREADS=8 mpiexec -n 4 --cpu-bind depth -d 2 ./app"),
        "8 threads on 2 CPUs",
        "THREADS=8 mpiexec -n 4 --cpu-bind depth --depth=8 ./app",
    ),
    (
        "threads",
        "lumi-g",
        job(LUMI_JOB, "export OMP_NUM_THREADS=7", f"srun --cpu-bind=map_cpu:{LUMI_MAP} {OWN_GPU}"),
        "7 threads on 1 CPU",
        f"THREADS=7\nsrun --cpu-bind=mask_cpu:{PLANNED} bash",
    ),
    (
        "threads",
        None,
        job("-c4", "export OMP_NUM_THREADS=8", "./app", "cp out $HOME"),
        "8 threads on 4 CPUs",
        "OMP_NUM_THREADS=4",
    ),
    (
        "late-directive",
        None,
        job(FOUR, "module load mpi", "#SBATCH --exclusive", "srun ./app"),
        "ignores #SBATCH lines that follow the first command",
        "#SBATCH --exclusive\nmodule load mpi\nsrun",
    ),
]
ADVICE = [
    (
        "small-step",
        "lumi-g",
        job(f"{LUMI_JOB} -c6", f"{RIGHT} ./app"),
        "-c 6 shrinks the step to 48 of 56 CPUs, and srun fails if the list names others (unless S",
        "#SBATCH --exclusive\nsrun",
    ),
    (
        "cpus-per-task",
        None,
        job(f"{FOUR} --cpus-per-task=10", "time srun \\", "  -l -- ./app"),
        "as 1 on Slurm 22.05 and 23.02, but as 10 from 23.11",
        "  -l --cpus-per-task=10 -- ./app",
    ),
    (
        "gpu-isolation",
        "dgx-a100",
        job(f"{FOUR} --gres=gpu:4", "srun --gpu-bind=closest ./app"),
        "(unless cgroups do not confine devices)",
        "srun rankpin exec -- ./app",
    ),
    (
        "shared-node",
        None,
        job("-pstandard-g --ntasks-per-node=8", f"{RIGHT} ./app"),
        "(unless the partition gives whole nodes)",
        "#SBATCH --exclusive",
    ),
    (
        "threads",
        "dgx-h100",
        job("-N1 --exclusive", "export OMP_NUM_THREADS=56", "mpirun -n 2 ./app"),
        "56 threads on 2 CPUs (likewise rank 1) (unless this is another MPI",
        "--map-by slot:PE=56",
    ),
    (
        "far-gpu",
        "dgx-h100",
        job(LUMI_JOB, f"srun -c 28 {BY_RANK}"),
        "(unless the site distributes tasks in blocks)",
        "--cpu-bind=mask_cpu:",
    ),
    (
        "one-cpu",
        "dgx-a100",
        job(f"{FOUR} --gpus-per-node=4", "srun python fit.py"),
        "no -c was asked for, so a task has one CPU",
        "#SBATCH --cpus-per-task=32\nsrun --cpus-per-task=32 python",
    ),
    (
        "no-launcher",
        "perlmutter",
        job("-N2 --ntasks-per-node=4 -c32", "python fit.py", "date"),
        "8 tasks on 2 nodes, but without srun this runs once",
        "srun python fit.py",
    ),
]
IDLE = [
    ("idle-nodes", "mpirun -np 4 --bind-to none ./app", "1 of the job's 2 nodes idle"),
    ("idle-gpus", "srun -n2 -c128 env CUDA_VISIBLE_DEVICES=0 ./app", "get 1 of its 4 GPUs"),
    ("idle-cores", "srun -c 8 ./app", "get 16 of the job's 64 cores"),
]
COLUMNS = ("rule", "site", "script", "message", "fixed")


@pytest.mark.parametrize(COLUMNS, MISTAKES, ids=[row[0] for row in MISTAKES])
def test_a_mistake_is_named_and_corrected(rule, site, script, message, fixed):
    (finding,) = [each for each in linted(script, site).findings if each.rule == rule]
    assert message in finding.message
    culprit = script.splitlines()[finding.line - 1]
    assert re.search(r"srun|mpiexec|mpirun|deepspeed|\./app|#SBATCH --exclusive", culprit)
    assert fixed in corrected(script, finding)
    assert rule not in verdicts(linted(corrected(script, finding), site))[0]
    assert repaired(script, site).result.findings == ()


@pytest.mark.parametrize(COLUMNS, ADVICE, ids=[row[0] for row in ADVICE])
def test_what_may_be_meant_or_depends_on_the_site_is_advice(rule, site, script, message, fixed):
    result = linted(script, site)
    (advice,) = [each for each in result.advice if each.rule == rule]
    assert (result.findings, message in advice.message) == ((), True)
    assert fixed in corrected(script, advice)
    mistakes, rules = verdicts(linted(corrected(script, advice), site))
    assert (mistakes, rule in rules) == ([], False)


@pytest.mark.parametrize(("rule", "line", "message"), IDLE, ids=[row[0] for row in IDLE])
def test_what_no_launch_uses_is_advice(rule, line, message):
    options = "-N2 --ntasks-per-node=4 --gpus-per-node=4"
    result = linted(job(options, line), "perlmutter")
    assert (verdicts(result), message in result.advice[0].message) == (([], [rule]), True)
    for rest in ("srun -c 32 ./app", "wait", "./more.sh"):
        assert verdicts(linted(job(options, line, rest), "perlmutter")) == ([], [])


def test_advice_is_given_once_and_not_for_a_helper_step():
    lines = ["head=$(srun -N1 -n1 hostname -i)", "srun ./first", "srun ./second"]
    (advice,) = linted(job("-N2 -c32", *lines), None).advice
    assert (advice.rule, advice.line) == ("cpus-per-task", 5)


def test_every_rule_has_a_case():
    assert {rule for rule, *_ in MISTAKES + ADVICE + IDLE} == set(RULES)


@settings(max_examples=20)
@given(st.lists(st.sets(st.integers(0, 135), min_size=1, max_size=9), min_size=1, max_size=8))
def test_one_correction_puts_any_masks_right(masks):
    script = job(LUMI_JOB, f"srun --cpu-bind=mask_cpu:{mask_list(masks)} {OWN_GPU}")
    for finding in linted(script).findings[:1]:
        script = corrected(script, finding)
    assert linted(script).findings == ()
