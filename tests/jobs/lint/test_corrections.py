"""A correction goes where the mistake is spelled out: in a wrapper, a variable or quotes."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rankpin.jobs.lint.rules.per_rank import by_rank
from tests.jobs.lint.scripts import corrected, job, linted

FOUR = "--nodes=2 --ntasks-per-node=4 --gpus-per-node=4 --exclusive"
OWN_GPU = "export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID"
UNBOUND = "srun --cpu-bind=none ./wrap.sh ./app"
EXEC = 'exec "$@"'

# Rule, launch, wrapper, part of the message, part of the corrected wrapper.
IN_WRAPPERS = [
    (
        "far-gpu",
        UNBOUND,
        f'{OWN_GPU}\nexec numactl -N $SLURM_LOCALID --membind $SLURM_LOCALID "$@"',
        "its GPU 0 is on node 3",
        "numactl --cpunodebind=$((3 - SLURM_LOCALID)) --membind=$((3 - SLURM_LOCALID)) ",
    ),
    (
        "far-gpu",
        "srun nsys profile $SLURM_SUBMIT_DIR/wrap.sh ./app",
        f'{OWN_GPU}\nc=(0-15 16-31 32-47 48-63)\nnumactl -C ${{c[$SLURM_LOCALID]}} "$@"\ndate',
        "its GPU 0 is on node 3",
        "--all --physcpubind=$(set -- 48-63 32-47 16-31 0-15; shift $SLURM_LOCALID; echo $1) ",
    ),
    (
        "overlap",
        UNBOUND,
        'case $SLURM_LOCALID in\n0) taskset 0x1 "$@" ;;\n*) taskset -c 16 "$@" ;;\nesac',
        "rank 2 shares CPU 16",
        '0) taskset -c 0 "$@" ;;\n*) taskset -c $(set -- 0 16 32 48;',
    ),
    (
        "far-memory",
        "srun -c 32 --cpu-bind=cores ./wrap.sh ./app",
        'numactl -p 0 "$@"',
        "takes its memory from node 0",
        "numactl --preferred=$SLURM_LOCALID ",
    ),
    (
        "threads",
        "srun -c 8 ./wrap.sh ./app",
        f"export OMP_NUM_THREADS=64\n{EXEC}",
        "64 threads on 8 CPUs",
        "export OMP_NUM_THREADS=32\n",
    ),
    (
        "gpu-choice",
        UNBOUND,
        f"export CUDA_VISIBLE_DEVICES=$SLURM_PROCID\n{EXEC}",
        "on the second node, SLURM_PROCID starts at 4",
        OWN_GPU,
    ),
    (
        "gpu-choice",
        UNBOUND,
        f"export CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_LOCAL_RANK\n{EXEC}",
        "srun does not set OMPI_COMM_WORLD_LOCAL_RANK",
        OWN_GPU,
    ),
    (
        "gpu-choice",
        "mpirun -np 8 ./wrap.sh ./app",
        f"{OWN_GPU}\n{EXEC}",
        "only srun counts ranks in SLURM_LOCALID",
        " - ${OMPI_COMM_WORLD_LOCAL_RANK:-",
    ),
    (
        "gpu-choice",
        "srun -N1 -n8 ./wrap.sh ./app",
        f"{OWN_GPU}\n{EXEC}",
        "rank 4 gets no GPU from CUDA_VISIBLE_DEVICES=4 (likewise ranks 5-7); the node has 4",
        "=$((SLURM_LOCALID % 4))\n",
    ),
]


def repaired(script, rule, folder):
    """The message, and the script after a correction that leaves nothing to find."""
    (finding,) = [f for f in linted(script, "perlmutter", folder).findings if f.rule == rule]
    script = corrected(script, finding)
    assert linted(script, "perlmutter", folder).findings == ()
    return finding.message, script


@pytest.mark.parametrize("delimiter", [None, "'END'", "END"])
@pytest.mark.parametrize(
    ("rule", "launch", "wrapper", "cause", "fixed"), IN_WRAPPERS, ids=[r[0] for r in IN_WRAPPERS]
)
def test_a_wrapper_is_corrected(tmp_path, rule, launch, wrapper, cause, fixed, delimiter):
    file = tmp_path / "wrap.sh"
    file.write_text("" if delimiter else f"#!/bin/bash\n{wrapper}\n")
    if delimiter == "END":
        wrapper, fixed = (text.replace("$", "\\$") for text in (wrapper, fixed))
    writing = [f"cat > wrap.sh <<{delimiter}", wrapper, "END"] if delimiter else []
    message, script = repaired(job(FOUR, *writing, launch), rule, tmp_path)
    assert cause in message
    assert fixed in script + file.read_text()


@pytest.mark.parametrize(
    ("rule", "lines", "fixed"),
    [
        ("gpu-choice", f"{OWN_GPU}\nsrun ./app", "srun rankpin exec -- ./app"),
        ("gpu-choice", f"{OWN_GPU}\nmpirun -np 8 ./app", "mpirun -np 8 rankpin exec -- ./app"),
        (
            "gpu-choice",
            "srun env CUDA_VISIBLE_DEVICES=$SLURM_LOCALID ./app",
            "srun rankpin exec -- ./app",
        ),
        (
            "gpu-choice",
            "srun env A=1 CUDA_VISIBLE_DEVICES=0 ./app",
            "srun rankpin exec -- env A=1 ./app",
        ),
        (
            "gpu-choice",
            'srun sh -c "CUDA_VISIBLE_DEVICES=$((3 - $SLURM_LOCALID)) ./app"',
            'srun sh -c "CUDA_VISIBLE_DEVICES=\\$((3 - \\$SLURM_LOCALID)) ./app"',
        ),
        (
            "gpu-choice",
            'srun sh -c "CUDA_VISIBLE_DEVICES=\\$SLURM_PROCID ./app"',
            'srun sh -c "CUDA_VISIBLE_DEVICES=\\$SLURM_LOCALID ./app"',
        ),
        (
            "gpu-choice",
            "srun -c32 --gres-flags=allow-task-sharing --gpu-bind=map_gpu:0,1,2,4 ./app",
            "srun -c32 --gres-flags=allow-task-sharing --gpu-bind=map_gpu:3,2,1,0 ./app",
        ),
        ("overlap", "srun numactl -C 0-15 -l ./app", "srun rankpin exec -- ./app"),
        ("far-memory", "srun -c32 numactl -m 0 ./app", "srun -c32 numactl --localalloc ./app"),
        (
            "small-step",
            'flags=(-c 1 --cpu-bind=map_cpu:0,1,2,3); srun "${flags[@]}" ./app',
            'flags=( --cpu-bind=map_cpu:0,1,2,3); srun "${flags[@]}" ./app',
        ),
        (
            "gpu-isolation",
            'command="srun --gpu-bind=closest -l ./app"; eval $command',
            'command="srun -l rankpin exec -- ./app"; eval $command',
        ),
        (
            "threads",
            "OMP_NUM_THREADS=128 srun rankpin exec -- ./app",
            "OMP_NUM_THREADS=16 srun rankpin exec -- ./app",
        ),
    ],
)
def test_the_script_is_corrected(tmp_path, rule, lines, fixed):
    assert repaired(job(FOUR, lines), rule, tmp_path)[1] == job(FOUR, fixed)


def test_small_ranks_are_packed_beside_the_gpus_that_they_share():
    rank = "sh -c 'CUDA_VISIBLE_DEVICES=$((SLURM_LOCALID % 4)) ./app'"
    script = job("-N1 -n8", f"srun --cpu-bind=map_cpu:0,1,2,3,4,5,6,7 {rank}")
    (finding,) = linted(script, "juwels-booster").findings
    assert "map_cpu:18,6,42,30,19,7,43,31 " in corrected(script, finding)


def test_only_the_faulty_launch_is_corrected(tmp_path):
    right = "srun sh -c 'CUDA_VISIBLE_DEVICES=$SLURM_LOCALID ./app'"
    script = job(FOUR, right, right.replace("'", '"'), right)
    assert repaired(script, "gpu-choice", tmp_path)[1].count(right) == 2


@pytest.mark.parametrize(
    "lines",
    [
        "rank='CUDA_VISIBLE_DEVICES=$SLURM_LOCALID ./app'; srun sh -c \"$rank\"",
        "export rank='CUDA_VISIBLE_DEVICES=$SLURM_LOCALID ./app'; srun sh -c \"$rank\"",
        "srun sh -c 'CUDA_VISIBLE_DEVICES=$((SLURM_PROCID % 4)) ./app'",
        "srun -N1 -n4 sh -c 'CUDA_VISIBLE_DEVICES=$SLURM_PROCID ./app'",
        "srun env CUDA_VISIBLE_DEVICES= ./app",
        "srun python fit.py --launcher deepspeed --num_gpus 4",
        "srun sh -c 'export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID; apptainer exec a.sif ./app -e'",
        "srun sh -c 'APPTAINERENV_CUDA_VISIBLE_DEVICES=$SLURM_LOCALID apptainer run -e a.sif'",
        f"{OWN_GPU}; srun -N1 -n1 ./app",
    ],
)
def test_look_alikes_are_clean(lines):
    assert linted(job(FOUR, lines), "perlmutter").findings == ()


def test_the_report_names_the_file_to_correct(rankpin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site.env").write_text("module load app\nexport OMP_NUM_THREADS=64\n")
    (tmp_path / "job.sh").write_text(job(FOUR, "source ./site.env", "srun -c 8 ./app"))
    assert rankpin("lint", "job.sh").stdout.splitlines()[1:4] == [
        "  in site.env:",
        "     2 - export OMP_NUM_THREADS=64",
        "     2 + export OMP_NUM_THREADS=8",
    ]


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["0", "1", "2", "4-7,68"]), min_size=1, max_size=4))
def test_a_real_shell_gives_each_rank_its_value(values):
    ranks = range(len(values))
    loop = f"for r in {' '.join(map(str, ranks))}; do echo {by_rank(values, ranks, '$r')}; done"
    assert subprocess.check_output(["sh", "-c", loop], text=True).split() == values
