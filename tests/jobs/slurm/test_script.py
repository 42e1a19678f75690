"""What `rankpin script` writes. test_script_on_slurm.py runs it."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.common.shell import shell_words

NATIVE = r"""#!/bin/bash
#SBATCH --job-name=app
#SBATCH --account=climate
#SBATCH --partition=gpu
#SBATCH --time=1:30:00
#SBATCH --nodes=16
#SBATCH --ntasks-per-node=2
#SBATCH --gpus-per-node=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --qos=debug

module load cuda/12 || exit

# Runs in each rank. Choosing GPUs here, and not with srun, keeps CUDA IPC working.
bind_rank() {
    unset bind_rank
    export CUDA_DEVICE_ORDER=PCI_BUS_ID
    export OMP_NUM_THREADS=4 OPENBLAS_NUM_THREADS=4 MKL_NUM_THREADS=4 BLIS_NUM_THREADS=4
    export JAX_LOCAL_DEVICE_IDS=0 MV2_ENABLE_AFFINITY=0 MVP_ENABLE_AFFINITY=0
    case $SLURM_LOCALID in
        0) export CUDA_VISIBLE_DEVICES=0 ;;
        1) export CUDA_VISIBLE_DEVICES=1 ;;
        *) echo "no mask for local rank $SLURM_LOCALID" >&2; exit 2 ;;
    esac
    exec -- "$@"
}
export -f bind_rank

# Inherited settings would shrink the step or hide GPUs, each on some version of Slurm.
unset SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_GPUS_PER_TASK SLURM_EXACT
unset SLURM_HINT SLURM_CPU_BIND SLURM_MEM_BIND SLURM_GPU_BIND SLURM_TRES_BIND SLURMD_TRES_BIND

srun --export=ALL --kill-on-bad-exit=1 --mpi=pmix \
    --cpu-bind=mask_cpu:0xf0,0xf \
    --mem-bind=prefer,map_mem:1,0 \
    bash -c 'bind_rank "$@"' rank ./app 'two words'
"""


@pytest.fixture
def node(tmp_path):
    (path := tmp_path / "node.yaml").write_text(
        "{numa: 2, cores: 8, gpus: {vendor: nvidia, numa: [1, 0]}}"
    )
    return path


@pytest.fixture
def header(rankpin):
    def directives(*arguments):
        result = rankpin("script", *arguments, "--", "./app")
        assert result.returncode == 0, result.stderr
        lines = result.stdout.splitlines()
        return " ".join(line[8:] for line in lines[2:] if line.startswith("#SBATCH "))

    return directives


def test_a_native_script(rankpin, node):
    job = "-N16 -A climate -p gpu -t 1:30:00 --directive qos=debug --module cuda/12 --mpi pmix"
    result = rankpin("script", *job.split(), "--native", "--topology", node, "./app", "two words")
    assert (result.stdout, result.stderr) == (NATIVE, "")


def test_planner_flags_go_to_each_rank(rankpin):
    script = rankpin("script", "-n4", "-c2", "--order=cpu", "--strict", "./app", "-n", "1").stdout
    assert script.endswith(" exec --cores-per-rank 2 --order cpu --strict -- ./app -n 1\n")
    assert "cpus-per-task" not in script


WHOLE = "--exclusive --mem=0"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-N2", f"--nodes=2 --ntasks-per-node=1 {WHOLE}"),
        ("-N2 -n7", f"--nodes=2 --ntasks=7 {WHOLE}"),
        ("-n8 --ranks-per-node 4", f"--nodes=2 --ntasks-per-node=4 {WHOLE}"),
        ("--gpus-per-node a100:4", f"--nodes=1 --ntasks-per-node=4 --gpus-per-node=a100:4 {WHOLE}"),
        ("-n2 --gpus-per-rank 2", f"--nodes=1 --ntasks-per-node=2 --gpus-per-node=4 {WHOLE}"),
        ("--site lumi-g -n2", f"--nodes=1 --ntasks-per-node=2 --gpus-per-node=8 {WHOLE}"),
        ("--site lumi-g --gpus-per-node 0", f"--nodes=1 --ntasks-per-node=8 {WHOLE}"),
        (
            "--site polaris --directive gres=gpu:4",
            f"--nodes=1 --ntasks-per-node=4 {WHOLE} --gres=gpu:4",
        ),
        ("--directive gres=gpu:4", f"--nodes=1 --ntasks-per-node=4 {WHOLE} --gres=gpu:4"),
        ("-N2 --directive gpus=a100:4", f"--nodes=2 --ntasks-per-node=2 {WHOLE} --gpus=a100:4"),
        ("--directive mem=8G", "--nodes=1 --ntasks-per-node=1 --exclusive --mem=8G"),
        (
            "--directive mem-per-cpu=1G",
            "--nodes=1 --ntasks-per-node=1 --exclusive --mem-per-cpu=1G",
        ),
        (
            "--site lumi-g -n2 --shared -c3 --smt 2",
            "--nodes=1 --ntasks-per-node=2 --cpus-per-task=6"
            " --gpus-per-node=2 --threads-per-core=2",
        ),
    ],
)
def test_what_the_job_asks_for(header, arguments, expected):
    assert header(*arguments.split()) == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-N4", "-n2"], "too few"),
        (["--group=2", "-N2", "-n3"], "does not make 3 on 2 nodes"),
        (["--array", "1..4"], "not a job array"),
        (["--launcher-arg=--gpus-per-task=1"], "CUDA IPC"),
        (["--launcher-arg=label"], "no option of srun's"),
        (["--native", "--site=polaris", "--mps"], "which --native leaves out"),
        (["-t", "1h"], "not a time limit"),
        (["--gpus-per-node", "all"], "not a number of GPUs"),
        (["--directive", "gpus-per-task=1"], "CUDA IPC"),
        (["--directive", "-c 4"], "the binding depends on it"),
        (["--directive", "comment=two words"], "stray word"),
        (["-J", "a\n#SBATCH --nodes=99"], "line break"),
        (["--mpi", "pmix; id"], "names no plugin"),
        (["--gpus", "4"], "say how many with --gpus-per-node"),
        (["--shared"], "give -c"),
        (["--shared", "-c1", "--native", "--site=polaris"], "need whole nodes"),
        (["--native", "--site=polaris", "--gpus-per-node=2"], "must hold them all"),
        (["--native", "--site=polaris", "--directive=gres=gpu:2"], "must hold them all"),
        (["--native", "--site=polaris", "--directive=exclusive=user"], "shares nodes"),
        (["--site=polaris", "-n4", "-c9"], "cores"),
        (["--spack-env", "a; id"], "cannot activate"),
    ],
    ids=str,
)
def test_refusals(rankpin, arguments, cause):
    result = rankpin("script", *arguments, "./app")
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_an_unknown_mpi_is_said(rankpin):
    result = rankpin("script", "-n2", "./absent")
    assert "--mpi" not in result.stdout
    assert "separate MPI worlds" in result.stderr


def test_a_policy_that_srun_lacks_goes_through_numactl(rankpin, node):
    script = rankpin("script", "--native", "--topology", node, "-n1", "--memory=interleave", "a")
    assert 'set -- numactl --interleave=0-1 -- "$@"' in script.stdout


@pytest.mark.needs("shellcheck")
@pytest.mark.parametrize("form", [(), ("--native",)], ids=str)
def test_shellcheck_finds_nothing(rankpin, form):
    script = rankpin("script", "--site=dgx-a100", "--spack-env=gpu", *form, "./app").stdout
    checked = subprocess.run(["shellcheck", "-"], input=script, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


@pytest.mark.needs("bash")
@settings(max_examples=30)
@given(st.lists(st.binary(max_size=12).map(lambda b: b.replace(b"\0", b"'")), min_size=1))
def test_any_bytes_stay_one_argument_on_one_line(arguments):
    line = shell_words(["printf", r"%s\0", *map(os.fsdecode, arguments)])
    assert "\n" not in line
    assert subprocess.check_output(["bash", "-c", line]).split(b"\0")[:-1] == arguments


def test_groups_set_the_counts_of_ranks_gpus_and_shared_cpus(header):
    groups = ("--group=2 -c4 --gpus-per-rank 1", "--group=1 -c1 --gpus-per-rank none")
    wanted = "--nodes=2 --ntasks-per-node=3 --cpus-per-task=3 --gpus-per-node=2"
    assert wanted in header("-n6", "--shared", *groups)


def test_the_task_id_is_text_outside_an_array(rankpin):
    result = rankpin("script", "./app", "{task}")
    assert result.stdout.endswith(" ./app '{task}'\n")
    assert "add --array" in result.stderr
